"""Where a server listens, whom it answers, and how much it takes."""

from dataclasses import dataclass, field

from cutline.errors import CutlineError

TOKEN_VARIABLE = "CUTLINE_TOKEN"
MOST_PICTURES_A_REQUEST = 32
UPLOAD_SECONDS = 120


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    host: str
    port: int
    token: str = field(repr=False)
    queue: int
    """Pictures that may be arriving, waiting or being captioned."""
    max_megabytes: float
    """Of a request's body."""
    max_megapixels: float

    def __post_init__(self) -> None:
        if not all("!" <= sign <= "~" for sign in self.token):
            raise CutlineError(f"{TOKEN_VARIABLE}: a token is printable ASCII, without spaces")
        for name in ("max_megabytes", "max_megapixels"):
            if not 0.001 <= getattr(self, name) <= 2000:
                raise CutlineError(f"--{name.replace('_', '-')} must be from 0.001 to 2000")
