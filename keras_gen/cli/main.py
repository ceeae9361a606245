"""The entry point: set up the process, run one command, and turn mistakes into one message."""

import errno
import io
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from keras_gen.backend import selection
from keras_gen.backend.logs import silence_logs
from keras_gen.backend.startup import speed_up
from keras_gen.cli.arguments import make_parser

_QUIET = {"TF_ENABLE_ONEDNN_OPTS": "0", "MPLBACKEND": "agg"}


def main(argv: Sequence[str] | None = None) -> int:
    args = make_parser().parse_args(argv)
    try:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8", newline="\n")  # like the files, anywhere
        _choose_backend(args.backend)
        if argv is None:  # otherwise the process is the caller's
            speed_up(os.environ["KERAS_BACKEND"])
        for name, value in _QUIET.items():
            os.environ.setdefault(name, value)
        with warnings.catch_warnings(action="ignore", append=True):  # -W still counts
            silence_logs(os.environ["KERAS_BACKEND"])
            getattr(import_module(f"keras_gen.cli.{args.module}"), args.command)(args)
        sys.stdout.flush()
    except KeyboardInterrupt as interrupt:
        print(f"\nInterrupted. {interrupt}".rstrip(), file=sys.stderr)
        return 130
    except (ValueError, OSError, MemoryError) as error:
        if _is_closed_pipe(error):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
            return 0
        print(f"keras-gen: error: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    return 0


def _is_closed_pipe(error: Exception) -> bool:
    if sys.platform == "win32" and isinstance(error, OSError) and error.errno == errno.EINVAL:
        return error.filename is None and not sys.stdout.isatty()  # Windows has no EPIPE
    return isinstance(error, BrokenPipeError)


def _choose_backend(asked: str | None) -> None:
    installed, name = selection.installed_backends(), asked or selection.default_backend()
    if name not in installed:
        raise ValueError(
            f"The backend {name!r} is not installed. Installed: {', '.join(installed)}."
        )
    os.environ["KERAS_BACKEND"] = name
