"""An RTSP camera through a Jetson's hardware decoder, or on the CPU where that does not work."""

from urllib.parse import quote

from foveate.edge.lazy_images import LazyImage, Size
from foveate.edge.progress import log
from foveate.edge.secrets import hide, without_secrets
from foveate.edge.sources.capture import CaptureProcess
from foveate.edge.sources.draining import Reply
from foveate.edge.sources.drivers import Camera
from foveate.edge.sources.frames import CpuTime, Pace
from foveate.edge.sources.streams import StreamConnection

PARSERS = {"h264": "rtph264depay ! h264parse", "hevc": "rtph265depay ! h265parse"}


def pipeline(url: str, codec: str) -> str:
    """I420 is what the decoder gives, so the CPU converts nothing."""
    location = quote(url, safe="%/:@?&=+,;$#[]~*")
    return (
        f'rtspsrc location="{location}" protocols=tcp latency=100 ! {PARSERS[codec]} ! '
        "nvv4l2decoder ! nvvidconv ! video/x-raw,format=I420 ! "
        "appsink drop=true max-buffers=1 sync=false"
    )


class HardwareConnection:
    """FFmpeg connects first, since it tells the codec, and why a camera is down."""

    def __init__(self, url: str, fps: float | None) -> None:
        self._url, self._fps, self._past_cpu = url, fps, CpuTime()
        self._current: StreamConnection | CaptureProcess = StreamConnection(url, fps)
        self._size: Size | None = None  # from when the hardware is tried
        self._has_worked = False

    @property
    def cpu(self) -> CpuTime:
        return self._past_cpu.plus(self._current.cpu)

    def _leave(self) -> None:
        self._past_cpu = self.cpu
        self._current.close()

    def ask(self, pace: Pace) -> tuple[Reply, LazyImage | None]:
        current = self._current
        reply, image = current.ask(pace)
        if isinstance(current, StreamConnection):
            if self._size or not (image and current.codec in PARSERS):
                return reply, image
            self._leave()
            self._size, where = image.size, pipeline(self._url, current.codec)
            self._current = CaptureProcess(Camera("nvdec", where, None, self._fps))
        elif image and self._size:
            self._has_worked = True
            return reply, image.scaled(*self._size)  # GStreamer leaves pixels unstretched
        elif self._has_worked:
            return reply, image
        elif reply.kind != "wait":
            reason = without_secrets(hide(reply.fault)).rstrip(".")
            log.warning("The hardware decoder does not work: %s. Decoding on the CPU.", reason)
            self._leave()
            self._current = StreamConnection(self._url, self._fps)
        return Reply("wait"), None

    def close(self) -> None:
        self._current.close()
