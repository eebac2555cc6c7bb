"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

Source = Annotated[
    list[Path] | None,
    Option(
        metavar="PATH",
        help="Labeled images: class directories, a list file or an archive. Repeat to pool.",
    ),
]
Target = Annotated[Path | None, Option(metavar="PATH", help="The images to adapt to.")]
TargetTest = Annotated[
    Path | None,
    Option(metavar="PATH", help="Labeled test images. Default: a fifth of a labeled target."),
]
ImageSize = Annotated[
    str | None, Option(metavar="SIZE", help="Resize images to N x N pixels, or to WIDTHxHEIGHT.")
]
Mirror = Annotated[
    bool | None, Option("--mirror", help="Allow horizontal flips, which must preserve the class.")
]
Protocol = Annotated[
    str | None, Option(metavar="NAME", help="The protocol that fixes all settings. Default: quick.")
]
Backbone = Annotated[
    str | None,
    Option(metavar="NAME", help="Override the protocol's backbone, as in timm:resnet50.tv_in1k."),
]
Weights = Annotated[
    Path | None, Option(metavar="FILE", help="Load a timm backbone's weights from this file.")
]
Augment = Annotated[
    str | None, Option(metavar="NAME", help="Override the protocol's augmentation.")
]
Steps = Annotated[int | None, Option(metavar="N", help="Override the protocol's step count.")]
BatchSize = Annotated[
    int | None, Option(metavar="N", help="Override the protocol's images per domain and step.")
]
Select = Annotated[
    str | None,
    Option(metavar="RULE", help="The checkpoint selection rule. See `uda-bench list validators`."),
]
RankBy = Annotated[
    str | None,
    Option(metavar="RULE", help="The rule that ranks trials, and methods on an unlabeled target."),
]
Plugins = Annotated[
    list[Path] | None,
    Option("--plugin", metavar="FILE", help="Load a Python file of plugins. Repeatable."),
]
Device = Annotated[
    str, Option(metavar="NAME", help="A torch device, or auto for CUDA if available, else the CPU.")
]
Precision = Annotated[str, Option(metavar="NAME", help="auto, float32 or bfloat16.")]
Threads = Annotated[int | None, Option(metavar="N", help="The number of CPU threads per run.")]
Data = Annotated[
    Path | None, Option(metavar="DIR", help="The directory of datasets. Also UDA_BENCH_DATA.")
]
Cache = Annotated[
    Path | None,
    Option(metavar="DIR", help="The directory of decoded images. Also UDA_BENCH_CACHE."),
]
Results = Annotated[Path, Option(metavar="DIR", help="The directory that runs are written to.")]
StoredResults = Annotated[
    Path, Option(metavar="PATH", help="A results directory, or a .jsonl file of records.")
]
Published = Annotated[bool, Option("--published", help="Add rows with the published accuracies.")]
AllVersions = Annotated[
    bool, Option("--all-versions", help="Include runs of earlier versions of the code.")
]
Against = Annotated[
    str | None, Option(metavar="METHOD", help="The baseline row for gains. Default: source-only.")
]
Sort = Annotated[str, Option(metavar="ORDER", help="The row order: given, accuracy or name.")]
OnlyMethods = Annotated[
    list[str] | None, Option(metavar="A,B", help="Show only these methods, in this order.")
]
OnlyPairs = Annotated[
    list[str] | None,
    Option(metavar="X,Y", help="Show only these pairs or patterns, in this order."),
]
OnlyProtocols = Annotated[
    list[str] | None, Option("--protocol", metavar="P,Q", help="Show only these protocols.")
]
OnlyAugmentations = Annotated[
    list[str] | None, Option("--augment", metavar="A,B", help="Show only these augmentations.")
]

FORMATS = "text, markdown, latex, csv, json or html."


def get_api_keywords(context: Context, *excluded: str) -> dict[str, Any]:
    """Return the options that were given, except `excluded`. The Python API has the same names."""
    return {
        name: value
        for name, value in context.params.items()
        if name not in excluded and value not in (None, (), [])
    }
