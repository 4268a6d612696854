"""Joining what two windows have made of one review."""

from typing import Any

from levelcrf.review.record import MAX_NOTE, Review

_OUTLINE = ("proposed", "labels", "strokes", "obeyed", "level")
_BETWEEN_NOTES = " / "


def work(review: Review) -> dict[str, Any]:
    """The fields that a person changes."""
    return {name: getattr(review, name) for name in (*_OUTLINE, "status", "note", "height")}


def untouched(review: Review) -> Review:
    blank = {"strokes": None, "obeyed": None, "status": "to review", "note": "", "height": None}
    return review.model_copy(update=blank | {"labels": review.proposed})


def merge(base: Review, ours: Review, theirs: Review) -> Review:
    """Make in `theirs` the changes that led from `base` to `ours`.

    Of two outlines or heights ours is taken, two notes are joined, and a flag outranks an acceptance. An acceptance
    holds only for the outline that was accepted.
    """
    outline = _outline(theirs if _outline(ours) == _outline(base) else ours)
    decisions = [one for one in (ours, theirs) if one.status != base.status] or [ours, theirs]
    statuses = {one.status for one in decisions if one.status != "accepted" or _outline(one) == outline}
    changes = {
        "status": next((status for status in ("flagged", "accepted") if status in statuses), "to review"),
        "note": _note(base.note, ours.note, theirs.note),
        "height": theirs.height if ours.height == base.height else ours.height,
        "changed_at": max(ours.changed_at, theirs.changed_at),
    }
    return ours.model_copy(update=outline | changes)


def _outline(review: Review) -> dict[str, Any]:
    return {name: getattr(review, name) for name in _OUTLINE}


def _note(base: str, ours: str, theirs: str) -> str:
    if ours == base:
        return theirs
    if theirs == base or theirs in ours:
        return ours
    others = theirs.removesuffix(_BETWEEN_NOTES + base)
    joined = _BETWEEN_NOTES.join(filter(None, [others, ours]))
    return joined if len(joined) <= MAX_NOTE else ours
