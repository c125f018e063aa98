"""What a caller asks for, as flows of requests. There is no model and no socket here."""
