"""Small URDF files, made of cylinders."""

START = (0.0, 0.3, 1.4, 0.0, 1.2, 0.0)  # of `six`, whose tool then points down at about (0.44, 0, 0.37)
BOX = "workspace_min_m = [-1, -1, 0.02]\nworkspace_max_m = [1.2, 1, 1.2]"


def link(name, length_m=0.0, inside=""):
    tube = f'<geometry><cylinder radius="0.02" length="{length_m}"/></geometry>'
    shape = f'<collision><origin xyz="0 0 {length_m / 2}"/>{tube}</collision>' if length_m else ""
    return f'<link name="{name}">{shape}{inside}</link>'


def joint(name, kind, parent, child, xyz="0 0 0", axis="0 1 0", *, rpy="0 0 0", ends=(-2.8, 2.8), inside=""):
    return (
        f'<joint name="{name}" type="{kind}"><parent link="{parent}"/><child link="{child}"/>'
        f'<origin xyz="{xyz}" rpy="{rpy}"/><axis xyz="{axis}"/>{inside}'
        f'<limit lower="{ends[0]}" upper="{ends[1]}" velocity="3" effort="9"/></joint>'
    )


def written(path, parts):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text('<?xml version="1.0"?>\n<robot name="lab arm">\n' + "\n".join(parts) + "\n</robot>\n")
    return path


SIX = (
    link("base", 0.15),
    *(link(name, m) for name, m in zip("abcdef", (0.1, 0.35, 0.2, 0.1, 0.08, 0.06), strict=True)),
    link("jaw", 0.04),
    link("tip"),
    joint("waist", "revolute", "base", "a", "0 0 0.15", "0 0 1"),
    joint("shoulder", "revolute", "a", "b", "0 0 0.1"),
    joint("elbow", "revolute", "b", "c", "0 0 0.35"),
    joint("roll", "continuous", "c", "d", "0 0 0.2", "0 0 1"),
    joint("pitch", "revolute", "d", "e", "0 0 0.1"),
    joint("twist", "revolute", "e", "f", "0 0 0.08", "0 0 1"),
    joint("grip", "prismatic", "f", "jaw", "0 0 0.06", ends=(0, 0.03)),
    joint("mount", "fixed", "f", "tip", "0 0 0.1"),
)
SIX_JOINTS = ("waist", "shoulder", "elbow", "roll", "pitch", "twist")


def six(folder):
    return written(folder / "six.urdf", SIX)


def odd(folder):
    """Every kind of joint on skew axes, out of order, with a second limb and a frame beside its foot."""
    mimic = '<mimic joint="{}" multiplier="{}" offset="{}"/>'.format
    parts = (
        *map(link, ("tip", "world", "foot", "beside", "head", "a", "b", "c", "d", "e", "jaw", "pad")),
        joint("mount", "fixed", "e", "tip", "0.01 0.02 0.1", rpy="0.3 1.5708 -2"),
        joint("bolt", "fixed", "world", "foot", "0.1 0 0.7", rpy="0 0.2 0"),
        joint("frame", "fixed", "foot", "beside", "0 0.05 0", rpy="0 0 3.14159"),
        joint("neck", "revolute", "foot", "head"),
        joint("rail", "prismatic", "foot", "a", "0 0 0.1", "3 4 0", rpy="0.1 0.2 0.3", ends=(-0.4, 0.6)),
        joint("spin", "continuous", "a", "b", "0.1 0 0.1", "0 0 -1"),
        joint("lift", "revolute", "b", "c", "0 0.1 0.2", "1 1 1", rpy="-1 0.5 2"),
        joint("level", "revolute", "c", "d", "0.3 0 0", inside=mimic("lift", -1, 0.2)),
        joint("second", "revolute", "d", "e", "0.1 0 0", "1 0 0", inside=mimic("level", 0.5, 0.1)),
        joint("grip", "revolute", "e", "jaw"),
        joint("glue", "fixed", "jaw", "pad"),
    )
    return written(folder / "odd.urdf", parts)
