import multiprocessing
import os
import signal

from amsf_ray.core.storage import StoragePath


def kill_process_during_write(file):
    with file.open_writer() as stream:
        stream.write(b"partial")
        stream.flush()
        os.kill(os.getpid(), signal.SIGKILL)


def test_open_writer_preserves_the_previous_content_after_sigkill(tmp_path):
    file = StoragePath.parse(tmp_path / "checkpoint")
    file.write_bytes(b"complete")
    writer = multiprocessing.get_context("spawn").Process(
        target=kill_process_during_write, args=[file]
    )
    writer.start()
    writer.join()
    assert writer.exitcode == -signal.SIGKILL
    assert (file.read_bytes(), file.parent.list_children()) == (b"complete", [file])
