"""Reading the audit trail. `cursor` gives lines, `records` parses them, `query` picks some, and `join` pairs them."""
