"""Granting, renewing and ending leases."""

import asyncio
import contextlib
import secrets
import time
from dataclasses import dataclass, field, replace

import structlog

from pool_protocol import wire
from pool_protocol.errors import BadRequest, EngineUnavailable
from pool_protocol.fields import MAX_LABELS
from pool_protocol.network import PUBLIC
from pool_protocol.task import Environment
from pool_server import stages
from pool_server.config.node import LeaseSettings
from pool_server.hosting.hosted import Hosting
from pool_server.node.tasks import Tasks
from pool_server.pool.leases import Lease
from pool_server.pool.planner import Plan
from pool_server.pool.pool import NodePool
from pool_server.pool.terms import Phase, Terms
from pool_server.records.journal import Journal
from pool_server.runtime import Ability, ImageInfo, require
from pool_server.runtime.network import require_narrower

_HEARTBEAT_PATIENCE = 1
_KEPT_ALIVE_TTL = 120


@dataclass(frozen=True)
class Leasing:
    settings: LeaseSettings
    pool: NodePool
    tasks: Tasks
    hosting: Hosting
    journal: Journal
    _narrowing: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def allocate(
        self, request: wire.AllocateRequest, count: int = 1, key: str = ""
    ) -> list[Lease]:
        """`key` is the Idempotency-Key. Leases remember it, in case a crash loses the reply."""
        if granted := self.pool.leases.granted_under(key):
            return granted
        if isinstance(request, wire.AllocateGroupRequest) and not request.group:
            request = request.model_copy(update={"group": secrets.token_hex(6)})
        with self.journal.asking(request):
            wanted = await self.tasks.environment(request)
            if not request.is_evaluation:
                return await self.grant(request, wanted, count, key)
            # Existing trainers score any error here as a failed patch.
            return await self.pool.health.wait_out(lambda: self.grant(request, wanted, count, key))

    async def grant(
        self,
        request: wire.AllocateRequest,
        wanted: Environment,
        count: int,
        key: str,
        *,
        stored: bool = True,
    ) -> list[Lease]:
        """All the leases or none. Those with a `port` come once their servers answer."""
        pool, wait = self.pool, self.pool.wait(request.wait)
        structlog.contextvars.bind_contextvars(instance_id=request.instance_id or "")
        pool.require_open(evaluation=request.is_evaluation)
        with stages.stopwatch() as watch:
            async with pool.planner.plan(
                wanted, evaluation=request.is_evaluation, hosted=bool(request.port), wait=wait
            ) as plan:
                terms = [self._terms(request, wanted, plan, key) for _ in range(count)]
                leases = await pool.grant(terms, wait, stored=stored)
        if request.port:
            await self._host(leases, plan.image, key)
        self.journal.allocated(leases, watch, request.task_id)
        return leases

    async def fork(self, request: wire.ForkRequest, key: str = "") -> list[Lease]:
        if granted := self.pool.leases.granted_under(key):
            return granted
        with stages.stopwatch() as watch, self.journal.holding(request.lease_id, "fork") as parent:
            group = request.group or parent.terms.group or f"forks-of-{parent.id[:8]}"
            if len(labels := parent.terms.labels | (request.labels or {})) > MAX_LABELS:
                raise BadRequest(f"labels: with the lease's own, there are over {MAX_LABELS}")
            leases = await self.pool.fork(
                parent, request.count, self.pool.wait(request.wait), key, group=group, labels=labels
            )
        self.journal.allocated(leases, watch, wire.task_id(parent.terms.instance_id))
        return leases

    async def prewarm(self, request: wire.PrewarmRequest) -> wire.PrewarmReply:
        pool, wanted = self.pool, await self.tasks.environment(request)
        pool.require_open()
        if not request.count:  # Only a pull was asked for, which needs no container.
            wanted = wanted.model_copy(update={"hide_future": False})
        planning = pool.planner.plan(
            wanted, evaluation=request.is_evaluation, wait=pool.wait(request.wait)
        )
        async with planning as plan:
            ready = await pool.prewarm(plan.blueprint, request.count) if request.count else 0
        if request.task and request.task.verifier.own_parser:
            async with pool.planner.for_parsers(pool.wait(request.wait)):
                pass  # The plan has pulled --parser-image.
        return wire.PrewarmReply(ready=ready)

    async def heartbeat(self, lease_id: str) -> None:
        with self.journal.holding(lease_id, "heartbeat") as lease:
            sandbox = lease.container.sandbox
            if sandbox.connected or not lease.has_container or self.pool.health.fault:
                return
            # The lease is renewed whether or not the engine has time for us.
            with contextlib.suppress(TimeoutError, EngineUnavailable):
                async with asyncio.timeout(_HEARTBEAT_PATIENCE):
                    check = (
                        sandbox.check_alive if lease.terms.port else sandbox.check_not_taken_away
                    )
                    await check()

    async def terms(self, request: wire.TermsRequest) -> wire.LeaseTerms:
        """Looking is not use, so only a new lifetime renews the lease."""
        leases = self.pool.leases
        lease = leases.get(request.lease_id)
        terms, spec = lease.terms, lease.terms.blueprint.spec
        if request.lifetime is not None:
            terms.lifetime = time.time() + request.lifetime - terms.granted_at
            leases.renew(lease)
            await leases.save(lease)
        return wire.LeaseTerms(
            image=terms.image,
            cwd=terms.blueprint.cwd,
            network=spec.network,
            allow=list(spec.allow),
            memory=spec.memory,
            cpus=spec.cpus,
            disk=spec.disk,
            labels=terms.labels,
            granted_at=terms.granted_at,
            ends_at=terms.ends_at,
        )

    async def narrow(self, request: wire.NarrowRequest) -> wire.Reply:
        """Unless it is `for_now`, the lease's forks and later containers are as narrow."""
        pool, allow = self.pool, request.allow
        require(pool.runtime, Ability.ALLOW, "narrow")
        with self.journal.holding(request.lease_id, "narrow") as lease:
            pool.health.require()
            container = await pool.use(lease)
            async with self._narrowing:  # Of two at once, the later could widen the earlier.
                terms = lease.terms
                granted = terms.blueprint.spec
                network = request.network or granted.network
                require_narrower(granted, network, allow)
                if granted.network == PUBLIC or granted.allow:
                    await pool.runtime.narrow(container.name, network, allow)
                if request.for_now:
                    return wire.Reply()
                assert container.blueprint
                container.blueprint = container.blueprint.on_network(network, allow)
                terms.blueprint = terms.blueprint.on_network(network, allow)
                if terms.for_evaluation:
                    narrowed = {"network": network, "allow": allow}
                    terms.graded_in = terms.graded_in.model_copy(update=narrowed)
            await pool.leases.save(lease)
        return wire.Reply()

    async def close(self, request: wire.CloseRequest) -> wire.CloseReply:
        leases = self.pool.leases
        if request.lease_id:
            chosen = [lease] if (lease := leases.open.get(request.lease_id)) else []
        elif request.key:
            chosen = leases.granted_under(request.key)
        else:
            chosen = [lease for lease in leases.open.values() if lease.terms.run == request.run]
        await leases.close(chosen)
        return wire.CloseReply(closed=len(chosen))

    def _terms(
        self, request: wire.AllocateRequest, wanted: Environment, plan: Plan, key: str
    ) -> Terms:
        blueprint, env, usual = plan.blueprint, dict(wanted.env or {}), self.settings.lease_ttl
        if request.port and Ability.IMAGES not in self.pool.runtime.abilities:
            # Nobody can tell us the image's command, so it must be the first process.
            spec = replace(blueprint.spec, env=tuple(self.pool.variables(env).items()))
            blueprint = replace(blueprint, spec=spec, own_command=True)
        return Terms(
            image=wanted.image,
            blueprint=blueprint,
            graded_in=plan.graded_in,
            evaluation_blueprint=plan.evaluation_blueprint,
            ttl=request.ttl or (min(usual, _KEPT_ALIVE_TTL) if request.kept_alive else usual),
            lifetime=request.lifetime,
            instance_id=request.instance_id or request.task_id,
            run=request.run or "",
            group=request.group or "",
            labels=request.labels or {},
            env=env,
            guards=plan.guards,
            for_evaluation=request.is_evaluation,
            idempotency_key="" if request.port else key,  # Not until its server is up.
            port=request.port,
            secret=secrets.token_urlsafe(24) if request.port else "",
        )

    async def _host(self, leases: list[Lease], image: ImageInfo | None, key: str) -> None:
        try:
            with contextlib.ExitStack() as holds:
                for lease in leases:
                    await self.pool.use(holds.enter_context(self.pool.leases.hold(lease.id)))
                starts = (self.hosting.start(lease, image) for lease in leases)
                await asyncio.gather(*starts)
            for lease in leases:
                lease.terms.idempotency_key = key
            await self.pool.leases.save(*leases)
        except BaseException:
            for lease in leases:
                self.pool.leases.enter(lease, Phase.CLOSED)
            raise
