"""The full service: its store, worker, judge and monitor, and the loops of those among its roles."""

import contextlib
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

from ingest.formats.catalog import NewerFormat
from ingest.log import LogFull
from scorers.causes import blame_ranks
from scorers.rubric import Rubric
from tracejury.common.encoders import Encoders
from tracejury.common.errors import NotReady, UserError
from tracejury.common.masking import LazyMasker
from tracejury.config import Config
from tracejury.judging.backlog import Judging
from tracejury.judging.export import Exporter
from tracejury.monitor.alert.health import Health
from tracejury.monitor.alert.outbox import Outbox
from tracejury.monitor.coverage import GapWarnings
from tracejury.monitor.evaluation import Monitor
from tracejury.runtime.data_folder import stored_hasher
from tracejury.runtime.forgetting import Subject, forget
from tracejury.runtime.intake import Intake
from tracejury.runtime.roles import EVERY_ROLE, Roles
from tracejury.store import objects
from tracejury.store.audit import AuditRow, Logout, write_audit
from tracejury.store.connection import Store, engine_message
from tracejury.store.erasure import finish_recent_erasures
from tracejury.store.health import REPORT_EVERY, ProcessConditions, present_conditions
from tracejury.store.judgements import Shard
from tracejury.store.objects import prune_objects
from tracejury.store.problems import Scorers
from tracejury.store.search import stored_id
from tracejury.store.server import server_store
from tracejury.store.signals import signal_meanings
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
    ) -> None:
        super().__init__(config, folder, clock, roles)
        self.url = str(config.alerts.public_url or url).rstrip("/")
        self.hasher = stored_hasher(config.deidentify, folder)
        self.masker = LazyMasker(config.deidentify, self.hasher)
        self.store = store or self._open_store(folder)
        self.markers = CrashMarkers(_markers_folder(config, folder, roles))
        self.watchdog = Watchdog(self.markers)
        encoders = Encoders()
        self.pipeline = Pipeline(config, self.log, self.store, self.masker, encoders, self.markers, clock)
        self.judging = Judging(
            config, self.store, self.masker, clock, shard=Shard(roles.judge_number, roles.judge_count)
        )
        self.monitor = Monitor(config, self.store, self.url, clock, self.log.lag)
        self.topics = TopicUpkeep(config, self.store, encoders, self.judging.name_topic, self.url, clock)
        self.health = Health(self.store, clock, self.log.lag, self.judging.count_overdue)
        self.outboxes = [Outbox(webhook, self.store, clock) for webhook in config.alerts.webhooks]
        self.exporter = Exporter(config.export_verdicts, self.store) if config.export_verdicts else None
        self._had_conditions = False
        self.scorer_versions = Rubric(config.criteria).versions | self.judging.versions
        scored = [criterion for criterion in config.rubric if criterion.name in self.scorer_versions]
        self._blame_ranks = blame_ranks(scored)
        self._gap_warnings = GapWarnings(self.store)
        unscored = [criterion.name for criterion in config.criteria if criterion.name not in self.scorer_versions]
        if unscored:
            logger.warning("No `judge` is configured, so these criteria are not scored: %s", ", ".join(unscored))

    def start(self) -> None:
        super().start()
        self.loops.start("condition report", self.report_conditions, pause=REPORT_EVERY)
        if "worker" in self.roles:
            self.topics.start_loading()
            self.loops.start("pipeline", self.pipeline.step, pause=0.05)
            self.loops.start("watchdog", self.watchdog.step_and_arm, pause=WATCHDOG_INTERVAL)
        if "judge" in self.roles:
            self.loops.start("judge", self.judging.step, pause=2, timeout=self.judging.longest_step)
        if "monitor" in self.roles:
            self._start_the_monitor()

    def scorers(self, service: str) -> Scorers:
        signals = signal_meanings(self.store, self.config.all_signals)(service)
        return Scorers(self.scorer_versions, self._blame_ranks, signals, self.config.outcomes)

    def report_conditions(self) -> None:
        stuck = self.stuck_parts()
        problem = self.judging.problem or ""
        if stuck or problem or self._had_conditions:
            process = f"{socket.gethostname()}, process {os.getpid()}"
            conditions = ProcessConditions(process=process, by_part=stuck, judge_problem=problem, at=self.clock())
            objects.put(self.store, conditions, process)
        self._had_conditions = bool(stuck or problem)

    def judge_problem(self) -> str:
        """Return why the judge is not answering, or "". The judge role may run in another process."""
        if "judge" in self.roles:
            return self.judging.problem or ""
        return max((other.judge_problem for other in present_conditions(self.store, self.clock())), default="")

    def stuck_parts(self) -> dict[str, str]:
        stuck = super().stuck_parts()
        if self.masker.problem:  # Both wait for the name model, which may be a long download.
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
        return self.masker.problem if "worker" in self.roles or "judge" in self.roles else ""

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
            self.topics.step(wait=True)
            self.monitor.evaluate(flush=True)
            self.health.step()
            self.deliver_alerts()

    def deliver_alerts(self) -> None:
        with ThreadPoolExecutor(len(self.outboxes) or 1) as pool:
            list(pool.map(Outbox.step, self.outboxes))

    def forget(self, actor: str, kind: Literal["user", "session"], given_id: str) -> int:
        """Erase a subject in every service, by its raw or its stored id, and return the number of sessions erased."""
        subject = Subject(kind, stored_id(self.store, self.hasher, kind, given_id))
        self.audit(actor, f"forget_{kind}", subject.stored_id)
        erased = forget(
            subject, self.store, self.hasher, self.pipeline if "worker" in self.roles else None, self.clock()
        )
        with self.topics.lock:
            remove_erased(self.store)
        return erased

    def audit(self, actor: str, action: str, subject: str) -> None:
        write_audit(self.store, AuditRow(self.clock(), actor, action, subject))

    def _start_the_monitor(self) -> None:
        start = self.loops.start
        start("monitor", self.monitor.step, pause=min(2, self.config.monitor.every), timeout=900)
        start("watch for P0 failures", self.monitor.evaluate_urgent, pause=1, timeout=300)
        start("health check", self.health.step, pause=REPORT_EVERY)
        start("coverage check", self._gap_warnings.log_new, pause=60)
        start("erasure check", self._finish_erasures, pause=300)
        start("topic upkeep", self.topics.step, pause=self.config.monitor.every, timeout=900)
        start("pruning", lambda: prune_objects(self.store, self.clock(), self.config.retention.numbers), pause=6 * 3600)
        for number, outbox in enumerate(self.outboxes, 1):
            start(f"delivery to webhook {number}", outbox.step, pause=1, timeout=900)
        if self.exporter:
            start("verdict export", self.exporter.step, pause=10, timeout=1800)

    def _finish_erasures(self) -> None:
        finish_recent_erasures(self.store, self.hasher, self.clock())
        with self.topics.lock:
            remove_erased(self.store)

    def _open_store(self, folder: Path) -> Store:
        if not self.config.store.url:
            return Store.embedded(folder / "clickhouse")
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
            pending = self.judging.count_pending()
            if not pending or self.judging.is_over_budget():
                return
            began = time.monotonic()
            has_judged = "judge" in self.roles and self.judging.step(skip_backoff=True)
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


def _markers_folder(config: Config, folder: Path, roles: Roles) -> Path:
    if roles.needs_a_data_folder(config):
        return folder / "journal"
    return Path(tempfile.gettempdir()) / f"tracejury-journal-{os.getuid()}"
