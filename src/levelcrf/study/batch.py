"""Segmenting a cohort into a folder, in a way that can be stopped at any moment and resumed."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

from levelcrf.case import Case, Entry
from levelcrf.errors import InputError
from levelcrf.io.channels import Names, match_channels, remembered_channels
from levelcrf.io.images import read_image
from levelcrf.io.masks import mask_suffix, read_mask, write_mask
from levelcrf.models.model import Model
from levelcrf.settings import Solver, Start
from levelcrf.study.cohort import Outcome, loaded, run_cohort
from levelcrf.study.ledger import FOLDER, Receipt, file_hash, receipt_of
from levelcrf.volume import Array
from levelcrf.work import Progress, quiet


@dataclass(frozen=True)
class Written:
    """A case's mask. It is `kept` if an earlier run had already made it."""

    path: Path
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
        Whether to replace a mask that someone else made or edited. An input is never replaced.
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
        # A cluster's workers do not have this user's channel names.
        job = partial(self._segment, self.model.fingerprint, remembered_channels())
        return run_cohort(job, entries, progress, "Segmenting", scheduler)

    def _segment(self, fingerprint: str, names: Names, entry: Entry) -> Written:
        with loaded(entry) as case:
            path = self._path(case)
            case = match_channels(case, self.model.channels, names)
            sources = [case.source] if case.source else []
            start = read_mask(self.start, case.grid, *sources) if isinstance(self.start, Path) else self.start
            recipe = self._recipe(fingerprint, case, start, path)
            receipt, there = receipt_of(path), file_hash(path) if path.exists() else None
            if receipt and (receipt.recipe, receipt.mask) == (recipe, there):
                return Written(path, receipt.warnings, kept=True)
            if there and not self.overwrite and not (receipt and there in (receipt.mask, receipt.replaced)):
                _set_aside_if_damaged(path)

            result = self.model.segment(case, solver=self.solver, beta=self.beta, start=start)
            warnings = (*case.notes, *result.warnings)
            (self.folder / FOLDER).mkdir(parents=True, exist_ok=True)
            # Drafts stay out of the masks' folder, so that what a kill leaves behind is never mistaken for one.
            with TemporaryDirectory(dir=self.folder / FOLDER) as drafts:
                draft = Path(drafts, path.name)
                try:
                    write_mask(draft, result.labels, case.source, result.structures)
                except InputError as error:
                    raise InputError(str(error).replace(str(draft), str(path))) from error
                Receipt(recipe=recipe, mask=file_hash(draft), replaced=there, warnings=warnings).save(path)
                draft.replace(path)
        return Written(path, warnings, kept=False)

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
        version, grid = metadata.version("napari-levelcrf"), (case.grid.shape, case.grid.affine.tolist())
        digest = hashlib.sha256(ascii([version, fingerprint, self.solver, self.beta, grid, slices]).encode())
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
        (path.parent / FOLDER).mkdir(exist_ok=True)
        path.replace(path.parent / FOLDER / f"damaged-{file_hash(path)[:8]}-{path.name}")
    else:
        raise InputError(f"{path}: someone else made or edited this file. Give another folder, or --overwrite.")
