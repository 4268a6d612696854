"""Segmenting a cohort into a folder, in a way that can be stopped at any moment and resumed."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from levelcrf.batch.cohort import Outcome, loaded, run_cohort
from levelcrf.core.case import Case, Entry
from levelcrf.core.errors import InputError
from levelcrf.core.parallel import Progress, quiet
from levelcrf.core.volume import Array
from levelcrf.io.channels import match_channels
from levelcrf.io.formats.common import receipt_path
from levelcrf.io.images import read_image
from levelcrf.io.masks import mask_suffix, read_mask, write_mask
from levelcrf.io.receipts import (
    ScanIdentity,
    copy_if_origin_unknown,
    file_hash,
    is_foreign,
    is_of_another_scan,
    receipt_of,
    receipted,
)
from levelcrf.models.model import Model
from levelcrf.settings import Solver, Start

# The last release that changed what mask a saved model gives. Raising it has every earlier mask made again.
MASKS_SINCE = "0.1.0"


@dataclass(frozen=True)
class Written:
    """A case's mask. It is `kept` if an earlier run had already made it."""

    path: Path
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    kept: bool


@dataclass(frozen=True)
class Batch:
    """How to segment each case, and where its mask goes.

    Attributes
    ----------
    suffix
        The masks' extension. None suits each case's own format.
    overwrite
        Whether to replace another scan's mask, or one that someone else made or edited. An input is never replaced.
    """

    model: Model
    folder: Path
    solver: Solver = "level-set"
    beta: float | None = None
    start: Start | Path = "outline"
    suffix: str | None = None
    overwrite: bool = False

    def run(
        self, entries: Sequence[Entry], progress: Progress = quiet, scheduler: str | None = None
    ) -> list[Outcome[Written]]:
        job = partial(self._segment, self.model.fingerprint)
        return run_cohort(job, entries, progress, "Segmenting", scheduler)

    def _segment(self, fingerprint: str, entry: Entry) -> Written:
        with loaded(entry) as case:
            path, origin = self._path(case), ScanIdentity.of(case)
            case = match_channels(case, self.model.channels)
            sources = [case.source] if case.source else []
            start = read_mask(self.start, case.grid, *sources) if isinstance(self.start, Path) else self.start
            recipe = self._recipe(fingerprint, case, start, path)
            receipt = receipt_of(path)
            if receipt and path.exists() and (receipt.recipe, receipt.mask) == (recipe, file_hash(path)):
                if receipt.origin != origin:
                    with suppress(InputError):  # a finished folder may be read-only
                        receipt.model_copy(update={"origin": origin}).save(path)
                return Written(path, case.notes, receipt.warnings, kept=True)
            if not self.overwrite and is_of_another_scan(path, origin):
                raise InputError(
                    f"{path}: this is the mask of another scan with the same name. Give another folder, or --overwrite."
                )
            if not self.overwrite and is_foreign(path):
                _set_aside_if_damaged(path)
            result = self.model.segment(case, solver=self.solver, beta=self.beta, start=start)
            copied = () if self.overwrite else copy_if_origin_unknown(path)
            with receipted(path, recipe, result.warnings, origin) as draft:
                write_mask(draft, result.labels, case.source, result.structures, result.warnings)
        return Written(path, case.notes, result.warnings + copied, kept=False)

    def _path(self, case: Case) -> Path:
        path = self.folder / f"{case.name}{self.suffix or mask_suffix(case.source)}"
        if path.parent != self.folder:
            raise InputError(f"{case.name}: a mask cannot be named after this case, because its name holds a slash.")
        inputs = [*(case.source.inputs if case.source else ()), *([self.start] if isinstance(self.start, Path) else [])]
        if path.exists() and any(own.exists() and own.samefile(path) for own in inputs):
            raise InputError(f"{path}: this is an input, so it is not replaced. Give another folder.")
        return path

    def _recipe(self, fingerprint: str, case: Case, start: Start | Array, path: Path) -> str:
        """A hash of all that the mask depends on. It reads the voxels themselves, since a file's date can lie."""
        source = case.source
        # A DICOM SEG refers to its slices by their identifiers.
        slices = [file_hash(file) for file in source.files] if source and path.suffix == ".dcm" else []
        grid = case.grid.shape, case.grid.affine.tolist()
        digest = hashlib.sha256(ascii([MASKS_SINCE, fingerprint, self.solver, self.beta, grid, slices]).encode())
        digest.update(bytes([case.grid.measured]))
        for array in case.channels.values():
            digest.update(array.ravel("K").data)
        digest.update(start.encode() if isinstance(start, str) else start.ravel().data)
        return digest.hexdigest()


def _set_aside_if_damaged(path: Path) -> None:
    """Make room for a mask where there is a file that we did not leave so. One that opens may be someone's work."""
    try:
        read_image(path)
    except InputError:
        aside = receipt_path(path).parent
        aside.mkdir(exist_ok=True)
        path.replace(aside / f"damaged-{file_hash(path)[:8]}-{path.name}")
    else:
        raise InputError(f"{path}: someone else made or edited this file. Give another folder, or --overwrite.")
