"""The dataset on disk: writing, recovering, reading and checking it. The format is in docs/dataset.md.

Other packages import only from here. `__all__` is what is public, and the other names are for our own use.
"""

from recorder.media.images import as_rgb, image_keys, image_scale
from recorder.schema.episodes import Episode
from recorder.schema.errors import DatasetError
from recorder.store.buffer import ReplayBuffer, buffer_of
from recorder.store.check.damage import damage_in, damage_of, find_damage, named, runs_to_check, warn_of
from recorder.store.check.repair import repair_dataset
from recorder.store.check.summary import summarize
from recorder.store.check.verify import verify_dataset
from recorder.store.format.checksums import folded, row_checksums, rows_match
from recorder.store.format.chunks import read_chunk, read_rows
from recorder.store.format.fs import FileSystem
from recorder.store.format.header import ENDS, GROUPS, IDS, ArraySpec, Header, StoredArray, read_header
from recorder.store.format.index import read_ends, read_ids
from recorder.store.format.layout import Layout, LayoutMismatch, check_layout, differences, joining_option
from recorder.store.format.locks import FileLock, is_locked
from recorder.store.format.paths import (
    MAX_ID_LENGTH,
    STORE_NAME,
    DatasetPaths,
    check_id,
    is_id,
    side_files,
    video_file,
)
from recorder.store.format.rawlog import (
    LogEntry,
    LogMessage,
    has_whole_log,
    read_log,
    read_messages,
    read_streams,
    seal_cut_log,
)
from recorder.store.format.records import (
    brief_episode,
    episode_or_damage,
    new_episode_id,
    read_label,
    read_record,
    read_struct,
    recorded_ids,
    update_label,
    update_labels,
    write_struct,
)
from recorder.store.read.camera_poses import carried_poses, placement_in
from recorder.store.read.checks import Damaged
from recorder.store.read.contents import EPISODE_TEXTS
from recorder.store.read.local import CACHE_BYTES
from recorder.store.read.provenance import completed, completed_episodes
from recorder.store.read.views import is_native, open_view
from recorder.store.sealed.arrays import ArchivedFrames
from recorder.store.sealed.format import (
    MARKER,
    MAX_FRAME_PARTS,
    NO_FACTS,
    Facts,
    FrameIndex,
    LabelEdit,
    Manifest,
    Marker,
    after_edits,
    digest_of,
    facts_of,
    label_of,
    log_name,
    manifest_name,
    object_name,
    with_checksum,
)
from recorder.store.sealed.layouts import LAYOUT_PREFIX, ArchivedLayout, find_layouts, read_marker
from recorder.store.sealed.objects import Objects, archive_location, open_objects
from recorder.store.sealed.paths import ArchivePaths, each_layout, open_archive
from recorder.store.whole.bulk import ArrayWriter, Put, folder_put, put_groups, replacing, staged, zip_put
from recorder.store.write.notes import LastWords, last_words, leave_last_words, recall, remember
from recorder.store.write.pruning import episode_spans, prune_dataset
from recorder.store.write.room import SPARE_FILES, Room
from recorder.store.write.trash import discarded_episodes, newest_in_trash
from recorder.store.write.video_files import spare_bytes
from recorder.store.write.writer import DatasetWriter

__all__ = ["DatasetError", "Episode", "ReplayBuffer", "as_rgb", "image_keys", "image_scale", "read_log"]
