"""What a listener gets from a finding, in words."""

from .model import GRADES, MAX_SNR_DB, Finding, Impact

_WITHOUT_AMOUNTS = {
    "fails": "the request fails",
    "none": "no audio is affected",
    "unmeasured": "harm that this method cannot measure",
}


def _amount(size: float, unit: str) -> str:
    if unit == "frames":
        return f"{size:,.0f} frame{'' if size == 1 else 's'}"
    return f"{size / 1000:,.2f} s" if size >= 999.5 else f"{size:.3g} ms"


def describe(impact: Impact | None) -> str:
    if impact is None:
        return "harm not recorded"
    if impact.effect in _WITHOUT_AMOUNTS:
        return _WITHOUT_AMOUNTS[impact.effect]
    if impact.effect == "context":
        return f"{_amount(impact.wrong, impact.unit)} decoded in the wrong context"
    sizes = {"lost": impact.lost, "repeated": impact.repeated, "wrong": impact.wrong}
    text = ", ".join(f"{_amount(size, impact.unit)} {how}" for how, size in sizes.items() if size)
    if impact.snr_db is not None:
        text += ", not finite" if impact.snr_db <= -MAX_SNR_DB else f" at {round(impact.snr_db)} dB SNR"
    return text or _WITHOUT_AMOUNTS["unmeasured"]


def in_service(finding: Finding) -> Impact | None:
    """The gravest impact under the shipped config, or of any case where that reaches none."""
    return finding.worst_shipped if finding.shipped else finding.worst


def gravity(finding: Finding) -> tuple[int, float]:
    """A result from before impacts were recorded counts as not measured, never as harmless."""
    return (in_service(finding) or Impact("unmeasured")).gravity


def grade(finding: Finding) -> str:
    return GRADES[gravity(finding)[0]]


def listener_line(finding: Finding) -> str | None:
    if (impact := in_service(finding)) is None:
        return None
    text = describe(impact)
    if impact.effect in ("audio", "context") and (finding.failed > 1 or impact != finding.impact):
        text = f"at worst {text}"
    if finding.worst and finding.worst.gravity > impact.gravity and describe(finding.worst) != describe(impact):
        text += f"; outside the shipped config, {describe(finding.worst)}"
    return text
