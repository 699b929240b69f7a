"""Routes for topics: what users ask for."""

from dataclasses import replace

from fastapi import APIRouter
from pydantic import Field

from tracejury.store.topics import TopicEdit
from tracejury.web.parameters import PostedBody, Running, Viewed
from tracejury.web.reads.topics import TopicList, edit_topic, read_topic_list
from tracejury.web.requests import Actor

router = APIRouter(prefix="/api/topics", tags=["Topics"])


class Edit(PostedBody):
    name: str | None = Field(None, max_length=60, description="Empty: the learnt name again")
    merged_into: str | None = Field(None, description="Another topic's id. Empty: a topic of its own again")


@router.get("")
def topics(running: Running, period: Viewed, actor: Actor, segment: str = "") -> TopicList:
    """List topics with their share, failure and outcome rates, cost and examples, by their failed sessions."""
    return read_topic_list(running, actor, replace(period, segment=segment))


@router.post("/{topic_id}")
def edit(topic_id: str, given: Edit, running: Running, period: Viewed, actor: Actor) -> TopicEdit:
    """Rename a topic, or merge it into another. Either holds for earlier sessions too, and can be undone."""
    edited = edit_topic(running, period.service, topic_id, given.name, given.merged_into)
    running.audit(actor, "edit_topic", f"{period.service}/{topic_id}")
    return edited
