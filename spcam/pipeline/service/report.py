"""Gathers the state of the service's parts into a Status."""

from msgspec.structs import replace

from spcam.pipeline.messages import Failure
from spcam.pipeline.service.clients import Clients
from spcam.pipeline.service.meter import Meter
from spcam.pipeline.service.notices import Notices
from spcam.pipeline.service.recordings import Recordings
from spcam.pipeline.service.sources import NO_LIGHT, Sources
from spcam.pipeline.service.workers import Workers
from spcam.pipeline.status import State, Status
from spcam.source import Health


def status_of(
    sources: Sources,
    workers: Workers,
    recordings: Recordings,
    clients: Clients,
    meter: Meter,
    notices: Notices,
    *,
    ready: bool,
    failure: Failure | None,
) -> Status:
    health, playback, frame, setup = sources.health, sources.playback, clients.frame, clients.setup
    if playback:
        health = Health(
            state="running" if playback.playing else "stopped",
            settings=health.settings,
            sync_losses=playback.sync_losses,
        )
    state: State = health.state if ready or health.state == "uploading" else "starting"
    recording = recordings.main.state if recordings.main else None
    problems = [
        failure and failure.message,
        workers.failure and workers.failure.message,
        health.fault,
        health.no_light and NO_LIGHT,
        frame and frame.warning,
        recording and recording.error,
    ]
    rates = meter.rates()
    return Status(
        state="failed" if failure else state,
        ready=ready,
        settings=health.settings,
        view=workers.view.map_regions(setup) if setup else workers.view,
        progress=health.progress,
        failure=failure.message if failure else "",
        problems=tuple(dict.fromkeys(text for text in problems if text and isinstance(text, str))),
        notices=notices.latest,
        simulated=bool(setup and setup.simulated),
        calibrated=bool(setup and setup.noise),
        has_rig=sources.rig is not None,
        has_white=workers.white is not None,
        no_light=health.no_light,
        sync_losses=health.sync_losses,
        saturated_wavelengths=int(frame.saturated.sum()) if frame else 0,
        dmd_temperature_c=health.dmd_temperature_c,
        spectra_per_s=rates.spectra_per_s / (1 - health.marker_share),
        refreshes_per_s=rates.refreshes_per_s,
        frames_per_s=rates.frames_per_s,
        latency_ms=meter.recent_latency_ms,
        totals=replace(meter.totals),
        device=workers.device,
        disk_free_bytes=recordings.disk_free_bytes(),
        recording=recording,
        playback=playback,
        zoom_factors=health.zoom_factors,
        exposure_limits_ms=health.exposure_limits_ms,
        overhead_ms=health.overhead_ms,
        stretch=health.stretch,
        marker_share=health.marker_share,
    )
