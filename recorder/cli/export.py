"""The command that writes a dataset in a trainer's format."""

from pathlib import Path
from typing import Annotated

import typer

from recorder.cli.dataset import (
    DeltasOption,
    RayOption,
    RoleOption,
    UnitsOption,
    WorkersOption,
    parse_roles,
    parse_units,
)
from recorder.cli.text import announce

_CHOOSE, _CHANGE = "Which episodes", "What to change"
EpisodesOption = Annotated[
    list[str] | None,
    typer.Option(metavar="ID,ID", help="Just these, whatever their labels.", rich_help_panel=_CHOOSE),
]
AllOption = Annotated[
    bool,
    typer.Option("--all", help="Failed, faulted and excluded episodes too.", rich_help_panel=_CHOOSE),
]
OutcomeOption = Annotated[
    str | None, typer.Option(help="Only success, failure or none.", rich_help_panel=_CHOOSE)
]
TaskOption = Annotated[str | None, typer.Option(help="Only this task.", rich_help_panel=_CHOOSE)]
OperatorOption = Annotated[str | None, typer.Option(help="Only this operator.", rich_help_panel=_CHOOSE)]
DrivenByOption = Annotated[
    str | None,
    typer.Option(
        help="teleop (demonstrations), policy (rollouts) or any. export takes teleop, and pull any.",
        rich_help_panel=_CHOOSE,
    ),
]


def export(
    sources: Annotated[list[str], typer.Argument(metavar="SRC...", help="Datasets, or any ReplayBuffers.")],
    format_name: Annotated[
        str, typer.Option("--format", help="zarr, zip, diffusion-policy, umi, lerobot, lerobot-v2 or rlds.")
    ],
    out: Annotated[Path, typer.Option(help="A new or empty folder; for zip, it may be a new NAME.zip.")],
    episodes: EpisodesOption = None,
    everything: AllOption = False,
    outcome: OutcomeOption = None,
    task: TaskOption = None,
    operator: OperatorOption = None,
    driven_by: DrivenByOption = None,
    corrections: Annotated[
        bool,
        typer.Option(
            "--corrections",
            help="Where teleop took over from a policy. With --driven-by teleop, beside the demonstrations.",
            rich_help_panel=_CHOOSE,
        ),
    ] = False,
    history_s: Annotated[
        float | None,
        typer.Option(help="What a correction keeps from before the takeover.", rich_help_panel=_CHOOSE),
    ] = None,
    rename: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD=NEW", help="Give a key another name.", rich_help_panel=_CHANGE),
    ] = None,
    max_pause_s: Annotated[
        float | None, typer.Option(help="Shorten every longer pause to this.", rich_help_panel=_CHANGE)
    ] = None,
    keep_h264: Annotated[
        bool,
        typer.Option("--keep-h264", help="For zarr and zip: keep videos as videos.", rich_help_panel=_CHANGE),
    ] = False,
    keys: Annotated[
        list[str] | None, typer.Option(metavar="KEY,KEY", help="Just these arrays.", rich_help_panel=_CHANGE)
    ] = None,
    image_size: Annotated[
        str | None, typer.Option(metavar="WxH", help="Resize every image.", rich_help_panel=_CHANGE)
    ] = None,
    rate_hz: Annotated[
        float | None, typer.Option(help="A lower rate that divides the dataset's.", rich_help_panel=_CHANGE)
    ] = None,
    trim_idle: Annotated[
        bool, typer.Option("--trim-idle", help="Cut the idle start and end.", rich_help_panel=_CHANGE)
    ] = False,
    rotation: Annotated[str | None, typer.Option(help="rotvec, quat or 6d.", rich_help_panel=_CHANGE)] = None,
    action: Annotated[
        str | None, typer.Option(help="pose or joint: convert the actions to that.", rich_help_panel=_CHANGE)
    ] = None,
    action_shift: Annotated[
        int,
        typer.Option(
            metavar="N", help="Give each step the action of N steps later.", rich_help_panel=_CHANGE
        ),
    ] = 0,
    latency: Annotated[
        list[str] | None,
        typer.Option(
            metavar="CAMERA=SECONDS", help="Align again with this latency_s.", rich_help_panel=_CHANGE
        ),
    ] = None,
    source_rate_hz: Annotated[
        float | None, typer.Option(help="The rate of a store that does not state its own.")
    ] = None,
    source_pairing: Annotated[
        str | None,
        typer.Option(help="next or previous: which action a row holds, in a store that does not say."),
    ] = None,
    source_deltas: DeltasOption = False,
    units: UnitsOption = None,
    gripper_width_m: Annotated[
        float | None, typer.Option(help="For umi: the open gripper's width, if its driver does not state it.")
    ] = None,
    mixed_setups: Annotated[
        bool, typer.Option("--mixed-setups", help="Take episodes with other arms, tools or views together.")
    ] = False,
    bases: Annotated[
        Path | None,
        typer.Option(metavar="RIG", help="Each arm's base_pose, for episodes recorded with none."),
    ] = None,
    role: RoleOption = None,
    camera_poses: Annotated[
        bool,
        typer.Option("--camera-poses", help="Add every camera's pose at each step.", rich_help_panel=_CHANGE),
    ] = False,
    points: Annotated[
        int | None,
        typer.Option(metavar="N", help="Add a cloud of N coloured points a step.", rich_help_panel=_CHANGE),
    ] = None,
    points_box: Annotated[
        str | None,
        typer.Option(
            metavar="X,Y,Z,X,Y,Z", help="Crop it to this, not the workspace.", rich_help_panel=_CHANGE
        ),
    ] = None,
    workers: WorkersOption = None,
    ray: RayOption = None,
) -> None:
    """Write the good episodes of one dataset or several to a new folder, in a trainer's format."""
    from recorder.export.options import (
        ExportOptions,
        parse_box,
        parse_latencies,
        parse_list,
        parse_renames,
        parse_size,
    )
    from recorder.export.run import export_dataset
    from recorder.rig.bases import read_bases
    from recorder.schema.errors import OptionError

    try:
        options = ExportOptions(
            episodes=parse_list(episodes),
            all=everything,
            outcome=outcome and outcome.lower(),
            task=task,
            operator=operator,
            driven_by=driven_by and driven_by.lower(),
            corrections=corrections,
            history_s=history_s,
            rename=parse_renames(rename or ()),
            max_pause_s=max_pause_s,
            keep_h264=keep_h264,
            keys=parse_list(keys),
            image_size=None if image_size is None else parse_size(image_size),
            rate_hz=rate_hz,
            trim_idle=trim_idle,
            rotation=rotation and rotation.lower(),
            action=action and action.lower(),
            action_shift=action_shift,
            latency_s=parse_latencies(latency or ()),
            source_rate_hz=source_rate_hz,
            source_pairing=source_pairing and source_pairing.lower(),
            source_deltas=source_deltas,
            units=parse_units(units),
            roles=parse_roles(role),
            gripper_width_m=gripper_width_m,
            mixed_setups=mixed_setups,
            bases=read_bases(bases.expanduser()) if bases else {},
            camera_poses=camera_poses,
            points=points,
            points_box_m=None if points_box is None else parse_box(points_box),
        )
        manifest = export_dataset(sources, format_name.lower(), out, options, workers=workers, ray=ray)
    except OptionError as error:
        raise typer.BadParameter(str(error)) from error
    announce(out, manifest)
