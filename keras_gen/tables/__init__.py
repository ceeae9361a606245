"""Tables: column types, their encoding, and the parts of `TabularFlow`."""
