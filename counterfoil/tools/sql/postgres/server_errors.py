"""Turning PostgreSQL's error codes into this backend's exceptions."""

from counterfoil.support.errors import Failure
from counterfoil.tools.sql.adapter import Limits, Refused, RetryTransaction, WouldBlock

TOO_LONG = "it would keep a table locked for more than a moment"


def exception_for(code: str, message: str, limits: Limits, *, is_brief: bool) -> Exception:
    """Return what a SQLSTATE stands for. `is_brief` means that the short time limits applied."""
    if is_brief and code in ("55P03", "57014"):
        return WouldBlock("another transaction is using the table" if code == "55P03" else TOO_LONG)
    if code == "53100":
        hint = "Tell the person, who has to free some space on the database's server."
        return Failure("not_sent", f"The database's disk is full. {message}", hint=hint)
    if code in ("40001", "40P01"):
        return RetryTransaction(f"Other writers keep changing the same rows. {message}")
    if code == "55P03":
        return Failure("busy", f"Another transaction holds a lock. {message}", hint="Try again.")
    if code == "42501":
        return Refused(message, "The database's role lacks that privilege. Tell the person.")
    if code == "57014":
        return limits.exceeded()
    refusal = Refused(message)
    refusal.sqlstate = code
    return refusal
