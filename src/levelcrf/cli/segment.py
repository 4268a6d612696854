"""`levelcrf segment`."""

from pathlib import Path
from typing import Annotated, Literal, cast, get_args

from typer import Option

from levelcrf.cli.options import DatasetPath, ModelPath, OutputFolder, ScanOptions, Scheduler, check_writable, setting
from levelcrf.core.errors import InputError
from levelcrf.settings import Solver, Start, Tuning

Format = Literal["nifti", "nrrd", "tiff", "png", "dicom-seg"]
SUFFIXES = dict(zip(get_args(Format), [".nii.gz", ".nrrd", ".tif", ".png", ".dcm"], strict=True))


def segment(
    model: ModelPath,
    dataset: DatasetPath,
    output: OutputFolder,
    *,
    solver: Annotated[
        Solver,
        Option(help="The graph cut ignores the shape prior and the start. Threshold is the node potential alone."),
    ] = "level-set",
    beta: Annotated[float | None, setting(Tuning, "beta")] = None,
    start: Annotated[
        str, Option(metavar="outline|prior|FILE", help="Where the contour begins. From a mask, no new regions appear.")
    ] = "outline",
    format: Annotated[Format | None, Option(help="By default NIfTI, or PNG or TIFF for such scans.")] = None,
    scans: ScanOptions,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace masks that someone else made or edited.")] = False,
    scheduler: Scheduler = None,
) -> None:
    """Write a mask for each case, on the scan's own grid. Run it again to resume: finished cases are passed over."""
    Tuning.checked(beta=beta)
    begin: Start | Path = cast(Start, start) if start in get_args(Start) else Path(start).absolute()
    if isinstance(begin, Path) and not begin.exists():
        raise InputError(f"--start {start}: give outline, prior, or a mask file that exists.")
    check_writable(output)
    from levelcrf.batch.segment import Batch
    from levelcrf.cli.terminal import fail, progress_bar, say, show_notes, warn
    from levelcrf.models.model import load_model

    trained = load_model(model)
    if not any(structure.prior for structure in trained.structures):
        if start == "prior":
            raise InputError(f"{model}: this model has no shape prior to start from.")
        warn([f"{model}: this model has no shape prior, so --beta changes nothing."] if beta else [])
    cases = scans.load(dataset, trained.channels, labels=False)
    batch = Batch(trained, output.absolute(), solver, beta, begin, format and SUFFIXES[format], overwrite)
    with progress_bar() as progress:
        outcomes = batch.run(cases.entries, progress, scheduler)

    masks = [outcome.result for outcome in outcomes if outcome.result]
    show_notes(note for mask in masks for note in mask.notes)
    warn(warning for mask in masks for warning in mask.warnings)
    if masks:
        kept = sum(mask.kept for mask in masks)
        say(f"Masks in {output}: {len(masks)} of {len(outcomes)}" + (f" ({kept} already done)." if kept else "."))
        if len(trained.structures) > 1:
            say(
                "Labels: "
                + ", ".join(f"{'+'.join(map(str, sorted(part.labels)))} = {part.name}" for part in trained.structures)
            )
    if errors := [outcome.error for outcome in outcomes if outcome.error]:
        fail(errors)
