"""Errors that a user can act on. Each has a stable code and an HTTP status."""


class ConceptLensError(Exception):
    """`str(error)` names the cause; `code` is stable, for programs."""

    code = "error"
    status = 400

    def body(self) -> dict[str, dict[str, str]]:
        """As it is written in JSON."""
        return {"error": {"code": self.code, "message": str(self)}}


class InvalidRequest(ConceptLensError):
    code, status = "invalid_request", 422


class NotFound(ConceptLensError):
    code, status = "not_found", 404


class Unsupported(ConceptLensError):
    """This model can't do what was asked."""

    code, status = "unsupported", 422


class Unauthorized(ConceptLensError):
    code, status = "unauthorized", 401


class Forbidden(ConceptLensError):
    code, status = "forbidden", 403


class Stale(ConceptLensError):
    code, status = "stale", 412


class TooLarge(ConceptLensError):
    code, status = "too_large", 413


class NotAnImage(ConceptLensError):
    """A file of another kind, as against an image that is damaged."""

    code, status = "not_an_image", 415


class UnreadableImage(ConceptLensError):
    code, status = "unreadable_image", 422

    @classmethod
    def caused_by(cls, problem: str, error: Exception) -> "UnreadableImage":
        words = str(error).partition("Traceback")[0].split()  # pydicom puts those in its messages
        return cls(f"{problem}: {' '.join(words)[:200] or type(error).__name__}")


class MultiFrame(UnreadableImage):
    code = "multi_frame"

    @classmethod
    def of(cls, frames: int | str) -> "MultiFrame":
        return cls(f"The file holds {frames} frames. Save the one to score as its own file.")


class InvalidBundle(ConceptLensError):
    code, status = "invalid_bundle", 422


class InvalidData(ConceptLensError):
    """A label table, an image folder, a config file or a run that can't be used."""

    code, status = "invalid_data", 422


class DeviceUnavailable(ConceptLensError):
    code, status = "device_unavailable", 503


class MachineFault(ConceptLensError):
    """Lack of memory, a failing disk or a lost mount. The user's file may well be sound."""

    code, status = "machine_fault", 503


class Overloaded(ConceptLensError):
    code, status = "overloaded", 503
