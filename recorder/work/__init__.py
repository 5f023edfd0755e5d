"""Run work by episode: in threads, in a pool of processes, or on a Ray cluster."""

from recorder.work.episodes import by_episode, on_workers, shared_folder
from recorder.work.progress import Progress
from recorder.work.threads import parallel_map, workers_needing

__all__ = ["Progress", "by_episode", "on_workers", "parallel_map", "shared_folder", "workers_needing"]
