"""Tables that several enforcers share."""
