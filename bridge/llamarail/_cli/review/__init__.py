"""`batch --review`: one page in which a person checks and corrects the answers."""
