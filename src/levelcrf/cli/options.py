"""The arguments and options that several commands take, declared once."""

import inspect
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from levelcrf.core.errors import InputError
from levelcrf.settings import Kind, Preset, Settings, ShapeForm, TrainSettings, parse_structures, train_settings

if TYPE_CHECKING:
    from levelcrf.core.case import Dataset

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model file, from `levelcrf train`.")]
DatasetPath = Annotated[Path, Argument(metavar="DATASET", help="A folder of cases, a CSV of them, or one scan.")]
OutputFolder = Annotated[Path, Option("--output", "-o", metavar="FOLDER", help="Where to write.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster. Its workers must see the same files.")
]


def setting(owner: type[Settings], name: str, *flags: str) -> Any:
    """The option for a setting, with the help and range that it declares."""
    field = owner.model_fields[name]
    ends = {
        end: getattr(rule, key)
        for rule in field.metadata
        for key, end in [("ge", "min"), ("le", "max")]
        if hasattr(rule, key)
    }
    return Option(*flags, help=f"{field.title}. {field.description}", **ends)


@dataclass(frozen=True)
class ScanOptions:
    """How to read scans."""

    channel: Annotated[
        list[str] | None,
        Option(metavar="SCAN_NAME=MODEL_NAME", help="Say which of the model's channels this is. It is remembered."),
    ] = None
    series: Annotated[
        list[str] | None, Option(help="The number or description of a DICOM series to read. Repeat for more channels.")
    ] = None
    spacing: Annotated[
        str | None,
        Option(metavar="[SLICE,]ROW,COLUMN", help="Voxel size in mm, for files that give none or a placeholder."),
    ] = None
    modality: Annotated[
        list[str] | None,
        Option(metavar="[NAME=]ct", help="What a channel is: ct in Hounsfield units, mr, pt, us, xr or other."),
    ] = None
    ignore: Annotated[
        list[str] | None, Option(metavar="NAME", help="Pass over the files or folders of this name. It may hold a *.")
    ] = None

    def load(self, path: Path, channels: Sequence[str] = (), **reading: Any) -> "Dataset":
        """List the data set. `channels` are the model's, if there is one yet."""
        from levelcrf.io.channels import key_of, remember_channels
        from levelcrf.io.dataset import load_dataset

        try:
            spacing = None if self.spacing is None else tuple(map(float, self.spacing.split(",")))
        except ValueError:
            raise InputError(f"--spacing {self.spacing}: give millimetres, as in 0.8,0.8 or 5,0.8,0.8.") from None
        mapping = dict(_channel_pair(pair, channels) for pair in self.channel or ())
        kinds = {name: kind.lower() for name, _, kind in (pair.rpartition("=") for pair in self.modality or ())}
        reading |= {"series": self.series, "modality": kinds, "channel": mapping, "ignore": self.ignore or ()}
        dataset = load_dataset(path, spacing=spacing, **reading)
        # Files that bear each other's names are a slip of this study's, and say nothing of the next.
        wanted = {*map(key_of, channels), *map(key_of, mapping.values())}
        if lasting := {theirs: ours for theirs, ours in mapping.items() if key_of(theirs) not in wanted}:
            remember_channels(lasting)
        return dataset


def _channel_pair(pair: str, channels: Sequence[str]) -> tuple[str, str]:
    theirs, _, ours = pair.rpartition("=")
    if not theirs or not ours:
        raise InputError(f'--channel {pair}: give both names, as in "AX T2 FLAIR=flair".')
    if channels and ours.casefold() not in map(str.casefold, channels):
        raise InputError(f"--channel {pair}: the model's channels are {', '.join(channels)}.")
    return theirs, ours


@dataclass(frozen=True)
class LabelOptions:
    """Where the labels are, and whose they are. The fields are keywords of `load_dataset`."""

    label_file: Annotated[
        str | None, Option(metavar="NAME", help="The file or folder that holds the labels, where several could.")
    ] = None
    unlabelled: Annotated[int | None, Option(help="The label value that means unknown, not background.")] = None
    patient: Annotated[
        str | None,
        Option(metavar="REGEX", help="Finds the patient in a case's name or path. Folds keep a patient together."),
    ] = None

    def load(self, path: Path, scans: ScanOptions) -> "Dataset":
        """List the data set, and say what it holds."""
        from levelcrf.batch.inventory import summary
        from levelcrf.cli.terminal import say

        dataset = scans.load(path, **vars(self))
        say(" ".join(summary(dataset)))
        return dataset


@dataclass(frozen=True)
class TrainOptions:
    """What to learn, and from which labels. An option left out is the preset's."""

    preset: Annotated[Preset | None, setting(TrainSettings, "preset")] = None
    paper: Annotated[bool | None, setting(TrainSettings, "paper", "--paper")] = None
    quick: Annotated[bool | None, setting(TrainSettings, "quick", "--quick")] = None
    kind: Annotated[Kind | None, setting(TrainSettings, "kind")] = None
    shape_term: Annotated[ShapeForm | None, setting(TrainSettings, "shape_term")] = None
    labels: Annotated[
        str | None, Option(metavar="1,4", help="The label values that make up the structure. By default, all but 0.")
    ] = None
    structure: Annotated[
        list[str] | None, Option(metavar="NAME=1,4", help="A named structure and its label values. They may overlap.")
    ] = None
    prior: Annotated[bool | None, setting(TrainSettings, "prior")] = None
    working_spacing: Annotated[float | None, setting(TrainSettings, "spacing")] = None
    effort: Annotated[float | None, setting(TrainSettings, "effort")] = None
    seed: Annotated[int | None, setting(TrainSettings, "seed")] = None

    def choices(self, dataset: Path) -> dict[str, Any]:
        """The checked keywords for `levelcrf.train`. An annotation project supplies those that were not given."""
        from levelcrf.io.layouts.project import PLAN, ProjectFolder

        if self.labels is not None and self.structure:
            raise InputError("Give --labels for one structure or --structure for several, but not both.")
        structures = parse_structures(self.structure or ([] if self.labels is None else [self.labels]))
        choices = {name: value for name, value in vars(self).items() if name in TrainSettings.model_fields}
        choices |= {"structures": structures or None, "spacing": self.working_spacing}
        if (dataset / PLAN).is_file():
            choices |= {
                name: value for name, value in ProjectFolder(dataset).choices().items() if choices[name] is None
            }
        train_settings(**choices)
        return choices


def check_writable(folder: Path) -> None:
    """Fail before long work, not after it."""
    nearest = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest}: this is a file, but a folder is needed.")
    if not os.access(nearest, os.W_OK):
        raise InputError(f"{nearest}: this folder cannot be written to.")


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of a command's dataclass parameters as options of the command itself."""
    groups: dict[str, Any] = {}
    flat: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command, eval_str=True).parameters.items():
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
        flat += inspect.signature(groups[name]).parameters.values() if name in groups else [parameter]

    def run(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{field: values.pop(field) for field in inspect.signature(group).parameters})
        command(**values)

    run.__doc__ = command.__doc__
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    keywords = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in flat]
    run.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    return run
