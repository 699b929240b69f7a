"""The full service: its store, worker, judge and monitor, and the loops of those among its roles."""

import contextlib
import functools
import logging
import os
import socket
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

from clickhouse_connect.driver.exceptions import ClickHouseError, DatabaseError, OperationalError

from ingest.common import outbound
from ingest.formats.catalog import NewerFormat
from ingest.log import LogFull
from tracejury.common.encoders import Encoders
from tracejury.common.errors import NotReady, UserError
from tracejury.config import Config
from tracejury.config.loading import ConfigFile
from tracejury.judging.backlog import Judging
from tracejury.judging.export import Exporter
from tracejury.monitor.alert.health import Health, budget_notice
from tracejury.monitor.alert.outbox import Outbox
from tracejury.monitor.coverage import GapWarnings
from tracejury.monitor.evaluation import Monitor
from tracejury.profiles import Profile, Profiles
from tracejury.review.calibration import calibrate_from_review
from tracejury.runtime.data_folder import stored_hasher
from tracejury.runtime.forgetting import Subject, forget
from tracejury.runtime.intake import Intake
from tracejury.runtime.quality import QualityMetrics
from tracejury.runtime.roles import EVERY_ROLE, Roles
from tracejury.store import objects
from tracejury.store.audit import AuditRow, Logout, write_audit
from tracejury.store.connection import Store, engine_message
from tracejury.store.erasure import finish_recent_erasures
from tracejury.store.hashing_key import check_key
from tracejury.store.health import REPORT_EVERY, ProcessConditions, present_conditions
from tracejury.store.judgements import Shard
from tracejury.store.objects import prune_objects
from tracejury.store.problems import Scorers
from tracejury.store.retention import delete_expired_text
from tracejury.store.search import stored_id
from tracejury.store.server import server_store
from tracejury.store.signals import signal_meanings
from tracejury.store.snapshot import remove_abandoned_snapshot
from tracejury.topics.erasure import remove_erased
from tracejury.topics.upkeep import TopicUpkeep
from tracejury.worker.crash_markers import WATCHDOG_INTERVAL, CrashMarkers, Watchdog
from tracejury.worker.pipeline import Pipeline

logger = logging.getLogger(__name__)

_FLUSH_TIMEOUT = 30.0  # Total seconds without progress, after which a flush stops waiting for the judge.


class Service(Intake):
    def __init__(
        self,
        config: Config,
        folder: Path,
        url: str,
        clock: Callable[[], float] = time.time,
        roles: Roles = EVERY_ROLE,
        store: Store | None = None,
        file: ConfigFile | None = None,
    ) -> None:
        _check_outbound_settings()
        super().__init__(config, folder, clock, roles, file)
        self.url = str(config.alerts.public_url or url).rstrip("/")
        self._engine_folder = folder / "clickhouse"
        with contextlib.ExitStack() as if_refused:
            if_refused.callback(super()._close_parts, loops_ended=True)
            self.hasher = stored_hasher(config.deidentify, folder)
            self.store = store or self._open_store()
            if_refused.callback(self.store.close)
            if not config.store.url:  # A server's is checked once it can be reached.
                check_key(self.store, self.hasher)
            if_refused.pop_all()
        self.profiles = Profiles(config, self.hasher)
        self.outboxes: list[Outbox] = []
        self.exporter: Exporter | None = None
        self._is_started = False
        self._follow(config)
        self.markers = CrashMarkers(_markers_folder(config, folder, roles))
        self.watchdog = Watchdog(self.markers)

        def current() -> Profiles:
            return self.profiles

        encoders = Encoders()
        self.pipeline = Pipeline(current, self.log, self.store, encoders, self.markers, clock)
        self.judging = Judging(current, self.store, clock, Shard(roles.judge_number, roles.judge_count))
        self.monitor = Monitor(current, self.store, self.url, clock, self.log.lag)
        self.topics = TopicUpkeep(current, self.store, encoders, self.judging.name_topic, self.url, clock)
        self.health = Health(self.store, clock, self.log.lag, self.judging.count_overdue, self.held_by_budget)
        self.quality = QualityMetrics(self.store, current, clock)
        self.process = f"{socket.gethostname()}, process {os.getpid()}"
        self._had_conditions = False
        self._text_expired_at = 0.0
        self._gap_warnings = GapWarnings(self.store)

    def start(self) -> None:
        super().start()
        self._is_started = True
        self.loops.start("condition report", self.report_conditions, pause=REPORT_EVERY)
        if "worker" in self.roles:
            self.topics.start_loading()
            self.loops.start("pipeline", self.pipeline.step, pause=0.05)
            self.loops.start("watchdog", self.watchdog.step_and_arm, pause=WATCHDOG_INTERVAL)
        if "judge" in self.roles:
            longest = max(own.judge.timeout if own.judge else 0 for own in self.config.variants)
            self.loops.start("judge", self.judging.step, pause=2, timeout=max(1800, 30 * longest))
        if "monitor" in self.roles:
            self._start_the_monitor()

    def profile(self, service: str) -> Profile:
        return self.profiles.of(service)

    def scorers(self, service: str) -> Scorers:
        profile = self.profile(service)
        signals = signal_meanings(self.store, lambda _: profile.config.all_signals)(service)
        return Scorers(profile.versions, profile.blame_ranks, signals, profile.config.outcomes)

    def report_conditions(self) -> None:
        conditions = ProcessConditions(
            process=self.process,
            by_part=self.stuck_parts(),
            judge_problems=self.judging.problems,
            config=self.profiles.fingerprint,
            config_problem=self.reloaded.problem,
            at=self.clock(),
        )
        # Only a server has other processes to compare configs with.
        is_needed = bool(conditions.by_part or conditions.judge_problems or self.config.store.url)
        if is_needed or self._had_conditions:
            objects.put(self.store, conditions, self.process)
        self._had_conditions = is_needed

    def other_processes(self) -> list[ProcessConditions]:
        return [other for other in present_conditions(self.store, self.clock()) if other.process != self.process]

    def held_by_budget(self) -> set[str]:
        """Return the services that have verdicts pending, and no budget for them now."""
        pending = self.judging.pending()
        return self.judging.over_budget(pending) & {count.service for count in pending}

    def judge_condition(self, service: str) -> str:
        """Return a sentence on why a service gets no verdicts, or "". The judge role may run in another process."""
        problems = [self.judging.problems, *(other.judge_problems for other in self.other_processes())]
        if problem := max(own.get(service, "") for own in problems):
            return f"The judge is not answering: {problem}."
        return budget_notice(service) if service in self.held_by_budget() else ""

    def stuck_parts(self) -> dict[str, str]:
        stuck = super().stuck_parts()
        if self.profiles.default.masker.problem:  # Both wait for the name model, which may be a long download.
            stuck = {name: text for name, text in stuck.items() if name not in ("pipeline", "judge")}
        if problem := self.pipeline.isolation.problem:
            stuck["worker"] = f"The worker has stopped skipping. {problem}"
        return stuck

    def why_not_ready(self) -> str:
        """Return why `/readyz` fails, or "".

        A store outage is no reason: the log still takes traces, and release decisions are answered with `wait`.
        """
        if stuck := self.stuck_parts():
            return " ".join(stuck.values())
        return self.profiles.default.masker.problem if "worker" in self.roles or "judge" in self.roles else ""

    def accepts_login(self, login_id: str) -> bool:
        try:
            return objects.get(self.store, Logout, login_id) is None
        except ClickHouseError:
            raise NotReady("the store cannot be reached") from None

    def log_out(self, login_id: str, expiry: float) -> None:
        objects.put(self.store, Logout(until=expiry), login_id)

    def flush(self) -> None:
        """Block until open sessions are stored and judged, the monitor has run, and each new alert was tried once."""
        self._store_all()
        self._gap_warnings.log_new()
        self._wait_for_the_judge()
        if "monitor" in self.roles:
            self.topics.step(is_flush=True)
            self.calibrate()
            self.monitor.evaluate(flush=True)
            self.health.step()
            self.deliver_alerts()

    def calibrate(self) -> None:
        calibrate_from_review(self.store, self.profiles, self.clock())

    def deliver_alerts(self) -> None:
        with ThreadPoolExecutor(len(self.outboxes) or 1) as pool:
            list(pool.map(Outbox.step, self.outboxes))

    def forget(self, actor: str, kind: Literal["user", "session"], given_id: str) -> int:
        """Erase a subject in every service, by its raw or its stored id, and return the number of sessions erased."""
        subject = Subject(kind, stored_id(self.store, self.hasher, kind, given_id))
        self.audit(actor, f"forget_{kind}", subject.stored_id)
        remove_abandoned_snapshot(self._engine_folder)
        return forget(subject, self.store, self.hasher, self.pipeline if "worker" in self.roles else None, self.clock())

    def audit(self, actor: str, action: str, subject: str) -> None:
        write_audit(self.store, AuditRow(self.clock(), actor, action, subject))

    def _apply(self, config: Config) -> None:
        profiles = Profiles(config, self.hasher, (profile.masker for profile in self.profiles.all))
        if not self.profiles.default.masker.problem:
            profiles.default.masker.get()  # So that `/readyz` does not fail meanwhile.
        self._follow(config)
        self.config, self.profiles = config, profiles

    def _follow(self, config: Config) -> None:
        """Bring the webhooks and the export into line with a config, and warn of criteria that cannot be scored."""
        earlier = self.outboxes
        self.outboxes = [
            next((outbox for outbox in earlier if outbox.webhook == webhook), None)
            or Outbox(webhook, self.store, self.clock)
            for webhook in config.alerts.webhooks
        ]
        if not self.exporter or config.export_verdicts != self.config.export_verdicts:
            self.exporter = Exporter(config.export_verdicts, self.store) if config.export_verdicts else None
        if self._is_started and "monitor" in self.roles:
            self._start_deliveries()
        unscored = {
            item.name
            for own in config.variants
            for item in own.criteria
            if item.judge and not (own.judge or item.judge.nli)
        }
        if unscored:
            logger.warning(
                "No `judge` is configured, so these criteria are not scored: %s", ", ".join(sorted(unscored))
            )

    def _note_reload(self, actor: str) -> None:
        with contextlib.suppress(ClickHouseError):  # The log has it too, and an outage must not undo a reload.
            self.audit(
                actor,
                "reload_refused" if self.reloaded.error else "reload",
                f"{self.process}: {self.profiles.fingerprint}",
            )

    def _start_deliveries(self) -> None:
        """Start a loop for each place in the list of webhooks that has none. A reload may lengthen the list."""

        def deliver(place: int) -> None:
            for outbox in self.outboxes[place : place + 1]:
                outbox.step()

        for place in range(len(self.outboxes)):
            if (name := f"delivery to webhook {place + 1}") not in self.loops.step_seconds():
                self.loops.start(name, functools.partial(deliver, place), pause=1, timeout=900)

    def expire_text(self) -> None:
        """Delete expired text when that is due: every hour, or 24 times in a `retention.text` of under a day."""
        shortest = min(own.retention.text for own in self.config.variants)
        if abs(self.clock() - self._text_expired_at) >= min(3600, shortest / 24):
            delete_expired_text(self.store, now := self.clock())
            self._text_expired_at = now

    def _prune(self) -> None:
        prune_objects(self.store, self.clock(), max(own.retention.numbers for own in self.config.variants))

    def _start_the_monitor(self) -> None:
        start = self.loops.start
        start("monitor", self.monitor.step, pause=min(2, self.config.monitor.every), timeout=900)
        start("watch for P0 failures", self.monitor.evaluate_urgent, pause=1, timeout=300)
        start("health check", self.health.step, pause=REPORT_EVERY)
        start("calibration", self.calibrate, pause=60)
        start("coverage check", self._gap_warnings.log_new, pause=60)
        start("erasure check", self._finish_erasures, pause=300)
        start("topic upkeep", self.topics.step, pause=self.config.monitor.every, timeout=900)
        start("text expiry", self.expire_text, pause=10, timeout=1800)
        start("pruning", self._prune, pause=6 * 3600)
        start("verdict export", lambda: bool(self.exporter and self.exporter.step()), pause=10, timeout=1800)
        self._start_deliveries()

    def _finish_erasures(self) -> None:
        finish_recent_erasures(self.store, self.hasher, self.clock())
        remove_erased(self.store)
        remove_abandoned_snapshot(self._engine_folder)

    def _open_store(self) -> Store:
        if not self.config.store.url:
            return Store.embedded(self._engine_folder)
        store = server_store(self.config.store, self.hasher)
        try:
            store.ping()
        except OperationalError:
            logger.error("ClickHouse cannot be reached (store.url, store.ca_file). Until it can, the log waits.")
        except DatabaseError as error:
            raise UserError(f"ClickHouse refuses: {engine_message(error)}") from None
        return store

    def _store_all(self) -> None:
        if "worker" in self.roles:
            self.pipeline.flush()
        elif self.config.log.kafka:  # Without Kafka, the worker's log is in its own process and out of reach.
            super().flush()

    def _wait_for_the_judge(self) -> None:
        timeout = _FLUSH_TIMEOUT
        while timeout > 0:
            counts = self.judging.pending()
            pending = sum(count.total for count in counts)
            if {count.service for count in counts} <= self.judging.over_budget(counts):
                return
            began = time.monotonic()
            has_judged = "judge" in self.roles and self.judging.step(is_hurried=True)
            if has_judged or self.judging.count_pending() < pending:
                continue
            self.loops.sleep(0.5)
            if self.judging.count_pending() >= pending:
                timeout -= time.monotonic() - began

    def _close_parts(self, loops_ended: bool) -> None:
        if loops_ended:
            with contextlib.suppress(DatabaseError, LogFull, NewerFormat):  # What is not stored now is read again.
                self.pipeline.drain()
        self.watchdog.disarm()
        self.markers.close()
        super()._close_parts(loops_ended)
        self.store.close()


@functools.cache
def _check_outbound_settings() -> None:
    try:
        outbound.new_client()
    except outbound.UnusableSetting as error:
        raise UserError(str(error)) from None


def _markers_folder(config: Config, folder: Path, roles: Roles) -> Path:
    if roles.needs_a_data_folder(config):
        return folder / "journal"
    return Path(tempfile.gettempdir()) / f"tracejury-journal-{os.getuid()}"
