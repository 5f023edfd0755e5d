"""Run work by episode: in threads, in a pool of processes, or on a Ray cluster."""

from recorder.work.episodes import by_episode as by_episode
from recorder.work.episodes import on_workers as on_workers
from recorder.work.episodes import shared_folder as shared_folder
from recorder.work.progress import Progress as Progress
from recorder.work.progress import counted as counted
from recorder.work.threads import parallel_map as parallel_map
from recorder.work.threads import workers_needing as workers_needing
