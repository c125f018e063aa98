"""Where a JSON text stands, as far as corrections to the logits need to know."""


class JsonPosition:
    def __init__(self) -> None:
        self.in_string = self.is_escaped = False
        # Empty before the first one.
        self.last_byte = b""

    @property
    def in_number(self) -> bool:
        return self.last_byte.isdigit() and not self.in_string

    def read(self, piece: bytes) -> None:
        for byte in piece:
            self.in_string ^= byte == ord('"') and not self.is_escaped
            self.is_escaped = byte == ord("\\") and not self.is_escaped
        self.last_byte = piece[-1:]
