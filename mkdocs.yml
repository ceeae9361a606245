site_name: keras_gen
site_description: Generative models for points, tables and time series, on Keras 3
theme:
  name: readthedocs
  navigation_depth: 3

nav:
  - Start: index.md
  - Flows: flows.md
  - Posteriors: posteriors.md
  - Forecasting: forecasting.md
  - Series as businesses keep them: business-data.md
  - Tables: tables.md
  - Command line: command-line.md
  - Files: files.md
  - Training: training.md
  - Performance: performance.md
  - Adding a model: adding-a-model.md
  - API reference: api.md

validation:
  omitted_files: warn
  links:
    not_found: info  # the notebooks lie outside docs/; tests/test_docs.py checks every link

markdown_extensions:
  - admonition
  - pymdownx.highlight: {use_pygments: false}
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [scripts/docstring_examples.py]
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            docstring_section_style: list
            heading_level: 3
            members: false  # api.md names those that users reach
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
