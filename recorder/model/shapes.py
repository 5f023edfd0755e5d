"""An arm's collision shapes from its surfaces, and which of them need not be kept apart."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from recorder.model.chain import Chain, Frame
from recorder.model.fitting import fit_capsules, gaps_to, rows_of, scatter
from recorder.model.robot import Capsule, Link, Robot, Solid, joints_between, with_links
from recorder.model.surfaces import hull_of, link_surfaces, placed

_POSTURES, _MOST_JOINTS_APART = 800, 3  # with more joints between two links, samples would show too little
_NEAR_M, _TOUCH_M = 0.012, 0.003
_GAIN, _SELDOM, _OFTEN, _ALWAYS = 0.02, 0.03, 0.25, 0.9  # shares of the postures
_OPENINGS = 33
_AT_TIP_M = 0.005


class _Piece(NamedTuple):
    """A capsule, and points of the part of the surface that it answers for."""

    capsule: Capsule
    points: Any


def with_solids(robot: Robot, solids: Mapping[str, Sequence[Solid]]) -> Robot:
    """Fitting takes a second or two, so two arms of one kind share it."""
    return _with_solids(robot, tuple((name, tuple(own)) for name, own in solids.items()))


@lru_cache(maxsize=8)
def _with_solids(robot: Robot, solids: tuple[tuple[str, tuple[Solid, ...]], ...]) -> Robot:
    return shaped(robot, link_surfaces(dict(solids)))


def shaped(robot: Robot, surfaces: Mapping[str, Any], *, has_tool: bool = True) -> Robot:
    """With capsules that contain the surfaces, each of which is in its link's frame.

    Fingers become one fixed link, which holds for every opening. Unless the arm ends in a bare flange,
    what holds the tool's point joins that link, since it too must be able to touch things.
    """
    own, fingers = swept(robot, surfaces)
    at_rest = _frames(robot, [0.0] * len(robot.joint_names))
    rigid = [each.name for each in robot.links if _joints_to(robot, each.name) == _joints_to(robot)]
    links, every = [], {}
    for name in own | fingers:
        pieces, tips = (_pieces(each[name]) if name in each else [] for each in (own, fingers))
        if has_tool and pieces and name in rigid:
            tip = _within(np.array([at_rest[robot.tool_link][0]]), at_rest[name])
            holds = gaps_to(rows_of(piece.capsule for piece in pieces), tip)[:, 0] < _AT_TIP_M
            tips += [piece for piece, is_tip in zip(pieces, holds, strict=True) if is_tip]
            pieces = [piece for piece, is_tip in zip(pieces, holds, strict=True) if not is_tip]
        for link, held in ((Link(name), pieces), (Link(f"{name} finger", name, is_finger=True), tips)):
            if held:
                every[link.name] = held
                links.append(replace(link, capsules=tuple(piece.capsule for piece in held)))
    return _with_clearances(with_links(robot, links), every)


def swept(robot: Robot, surfaces: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The surfaces of the arm's links, and for each link that has fingers, the hull of all their motion."""
    fingers = [link for link in robot.links if link.is_finger]
    free = [link for link in fingers if link.kind != "fixed" and not link.mimic]
    chain = Chain(replace(robot, joint_names=(*robot.joint_names, *(link.joint for link in free))))
    # All open together, as a gripper's fingers do, and then each by itself, as a hand's may.
    together = np.linspace(0, 1, _OPENINGS)[:, None].repeat(len(free), axis=1)
    ranges = np.array([link.limits or (-math.pi, math.pi) for link in free]).reshape(-1, 2)
    shares = np.vstack([together, _shares(3 * _OPENINGS * (len(free) > 1), len(free))])
    rest, names = [0.0] * len(robot.joint_names), [link.name for link in robot.links]
    openings = [
        dict(zip(names, chain.frames([*rest, *joint]), strict=True))
        for joint in ranges[:, 0] + shares * np.ptp(ranges, axis=1)
    ]
    reached: dict[str, list[Any]] = {}
    for link in fingers:
        if link.name in surfaces:
            palm = [each.name for each in robot.path_to(link.name) if not each.is_finger][-1]
            corners = np.unique(hull_of(surfaces[link.name].reshape(-1, 3)).reshape(-1, 3), axis=0)
            moved = (_within(placed(corners, frames[link.name]), frames[palm]) for frames in openings)
            reached.setdefault(palm, []).extend(moved)
    own = {link.name: surfaces[link.name] for link in robot.links if link.name in surfaces}
    for link in fingers:
        own.pop(link.name, None)
    return own, {palm: hull_of(np.vstack(points)) for palm, points in reached.items()}


def _frames(robot: Robot, joint: list[float]) -> dict[str, Frame]:
    return {link.name: frame for link, frame in zip(robot.links, Chain(robot).frames(joint), strict=True)}


def _joints_to(robot: Robot, name: str = "") -> list[str]:
    return [link.joint for link in robot.path_to(name or robot.tool_link) if link.kind != "fixed"]


def _within(points: Any, frame: Frame) -> Any:
    return (points - frame[0]) @ Rotation.from_quat(frame[1]).as_matrix()


def _shares(count: int, joints: int) -> Any:
    """Of each joint's range. Many lie at an end, where links come nearest."""
    return np.random.default_rng(0).uniform(-0.1, 1.1, (count, joints)).clip(0, 1)


def _pieces(triangles: Any) -> list[_Piece]:
    capsules, points = fit_capsules(triangles), scatter(triangles, 10_000)
    owners = gaps_to(rows_of(capsules), points).argmin(axis=0)
    return [_Piece(capsule, points[owners == at]) for at, capsule in enumerate(capsules)]


def _with_clearances(robot: Robot, pieces: dict[str, list[_Piece]]) -> Robot:
    """Capsules bulge, so round a joint they would often stop an arm whose links are in no danger."""
    limits = np.array([link.limits or (-math.pi, math.pi) for link in robot.joints])
    postures = limits[:, 0] + _shares(_POSTURES, len(limits)) * np.ptp(limits, axis=1).clip(max=math.tau)
    chain = Chain(robot)
    frames = np.array([[(*at, *turn) for at, turn in chain.frames(joint)] for joint in postures.tolist()])
    motions = {
        link.name: (frames[:, at, None, :3], Rotation.from_quat(frames[:, at, 3:]).as_matrix())
        for at, link in enumerate(robot.links)
    }
    trees = {name: KDTree(np.vstack([piece.points for piece in each])) for name, each in pieces.items()}
    for pair, joints in joints_between(robot).items():
        for name, other in (pair, pair[::-1]) if 1 < joints <= _MOST_JOINTS_APART else ():
            (at, turn), (other_at, other_turn) = motions[name], motions[other]
            motion = (turn.transpose(0, 2, 1) @ other_turn, (at - other_at) @ other_turn)
            seen = _Neighbour(other, rows_of(piece.capsule for piece in pieces[other]), trees[other], *motion)
            pieces[name] = [each for piece in pieces[name] for each in seen.excuse(piece)]
    links = [Link(name, capsules=tuple(piece.capsule for piece in each)) for name, each in pieces.items()]
    return with_links(robot, links)


class _Neighbour(NamedTuple):
    """A link, and for each posture the motion that takes another link's points into its frame."""

    name: str
    rows: Any
    tree: KDTree
    turns: Any
    shifts: Any

    def excuse(self, piece: _Piece) -> list[_Piece]:
        """The piece, marked if it is clear of this link. If only an end of it is, that end is cut off."""
        near = self._near_share(piece)
        if near < _SELDOM:
            return [piece]
        if not self._can_touch(piece):
            return [self._marked(piece)]
        for end, rest in _cuts(piece) if near > _OFTEN else ():
            if self._near_share(rest) < near - _GAIN and not self._can_touch(end):
                return [self._marked(end), *self.excuse(rest)]
        # To guard a pair that hardly ever stands apart would be to lock its joints.
        return [self._marked(piece) if np.mean(self._gaps(piece) < 0) > _ALWAYS else piece]

    def _marked(self, piece: _Piece) -> _Piece:
        return _Piece(replace(piece.capsule, clear_of=(*piece.capsule.clear_of, self.name)), piece.points)

    def _gaps(self, piece: _Piece) -> Any:
        axis = np.linspace(piece.capsule.start_m, piece.capsule.end_m, 16) @ self.turns + self.shifts
        gaps = gaps_to(self.rows, axis.reshape(-1, 3)).min(axis=0).reshape(len(axis), -1).min(axis=1)
        return gaps - piece.capsule.radius_m

    def _near_share(self, piece: _Piece) -> float:
        return float(np.mean(self._gaps(piece) < _NEAR_M))

    def _can_touch(self, piece: _Piece) -> bool:
        gaps = self._gaps(piece)
        for at in np.argsort(gaps)[: np.count_nonzero(gaps < _TOUCH_M)]:
            points = piece.points[:1500] @ self.turns[at] + self.shifts[at]
            if np.isfinite(self.tree.query(points, distance_upper_bound=_TOUCH_M)[0]).any():
                return True
        return False


def _cuts(piece: _Piece) -> Iterator[tuple[_Piece, _Piece]]:
    """Ways to cut a capsule into an end and the rest, which together fill the same room."""
    capsule, points = piece
    length_m = math.dist(capsule.start_m, capsule.end_m)
    for cut_m in np.array([1.0, 0.6, 0.3]) * min(capsule.radius_m, 0.6 * length_m) if length_m > 0.01 else ():
        for first, last in permutations((capsule.start_m, capsule.end_m)):
            axis = np.subtract(last, first) / length_m
            cut, in_end = tuple((first + cut_m * axis).round(6).tolist()), (points - first) @ axis < cut_m
            end, rest = replace(capsule, start_m=first, end_m=cut), replace(capsule, start_m=cut, end_m=last)
            yield _Piece(end, points[in_end]), _Piece(rest, points[~in_end])
