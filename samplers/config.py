"""The `sampling`, `deidentify` and `topics` sections of the config."""

from typing import Annotated

from pydantic import Field, SecretStr

from ingest.common.config import Names, Pattern, Section


class HighRisk(Section):
    tools: Names = ()
    patterns: tuple[Pattern, ...] = ()
    attributes: dict[str, Names] = {}
    signals: tuple[str, ...] = ("thumbs", "thumbs_up", "thumbs_down", "satisfaction")


class Allowance(Section):
    """Caps on the extra sessions picked for undecided releases, per service and environment."""

    # Showing non-inferiority on a judge that fails one session in ten takes about 2,000 verdicts.
    per_release: int = Field(3000, ge=0)
    per_day: int = Field(6000, ge=0)


class SamplingConfig(Section):
    rate: float = Field(0.05, gt=0, le=1)
    high_risk: HighRisk = HighRisk()
    quota: int = Field(20, ge=0)
    budget: int | None = Field(None, gt=0)
    undecided: Allowance = Allowance()


class DeidentifyConfig(Section):
    model: str = Field("dslim/distilbert-NER", min_length=1)
    store_text: bool = True
    key: SecretStr | None = Field(None, min_length=16)
    patterns: dict[Annotated[str, Field(pattern=r"^[A-Za-z]\w{1,30}$")], Pattern] = {}
    allow: tuple[Annotated[str, Field(min_length=1)], ...] = ()
    allow_patterns: tuple[Pattern, ...] = ()
    languages: dict[Annotated[str, Field(pattern=r"^([a-z]{2,3}|\*)$")], Annotated[str, Field(min_length=1)]] = {}

    @property
    def language_models(self) -> dict[str, str]:
        return {language: model for language, model in self.languages.items() if model != "best_effort"}

    @property
    def needs_model(self) -> bool:
        return self.model.lower() != "none"


class TopicsConfig(Section):
    model: str = Field("auto", min_length=1)

    @property
    def is_on(self) -> bool:
        return self.model.lower() != "none"
