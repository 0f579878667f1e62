"""The public form of a tuned recipe: only what the clock decided, beside the options that decide the rest."""

import json
from pathlib import Path

from pydantic import ValidationError

from api_schemas import OptimizeOptions, TuningRecipe
from service.errors import InvalidOption
from service.targets.cpu import CPU

_MOST_BYTES = 64 << 20
_CURE = "Send the `recipe` of a result that was made with tune=true or with quantize."
_ABOUT_THE_RUN = {"benchmark", "require", "verify", "budget"}


def read(path: Path) -> TuningRecipe:
    """The file holds a recipe, or a whole JSON report that has one."""
    if path.stat().st_size > _MOST_BYTES:
        raise InvalidOption(f"The recipe is over {_MOST_BYTES:,} bytes, which is the limit. {_CURE}")
    try:
        document = json.loads(path.read_bytes())
        recipe = TuningRecipe.model_validate(
            document.get("recipe", document) if isinstance(document, dict) else document
        )
    except ValidationError as error:
        raise InvalidOption(
            f"The recipe is not valid. {InvalidOption.from_validation(error.errors())} {_CURE}"
        ) from error
    except (ValueError, RecursionError) as error:
        raise InvalidOption(f"The recipe is not JSON: {error}. {_CURE}") from error
    offered = {(rule.name, setting) for rule in CPU.alternatives for setting in rule.settings}
    for choice in (choice for choice in recipe.choices if (choice.rule, choice.setting) not in offered):
        raise InvalidOption(
            f"The recipe chooses {choice.rule!r} {choice.setting!r}, which this release lacks. Tune again."
        )
    return recipe


def options_with(recipe: TuningRecipe, own: OptimizeOptions) -> OptimizeOptions:
    """The recipe's options, with those that the request has set in place of them."""
    implied = {} if "quantize" in recipe.options else {"tune": True}
    try:
        kept = OptimizeOptions.model_validate({**recipe.options, **implied})
    except ValidationError as error:
        raise InvalidOption(
            f"The recipe's options are not valid. {InvalidOption.from_validation(error.errors())}"
        ) from error
    given = own.model_dump(exclude_unset=True)
    for name in ("tune", "quantize", "prefer") if recipe.precisions else ("tune",):
        if name in given and given[name] != getattr(kept, name):
            raise InvalidOption(
                f"The recipe has already decided what {name}={str(given[name]).lower()} asks for, in another way. "
                f"Leave out {name}, or the recipe."
            )
    return OptimizeOptions.model_validate(kept.model_dump(exclude=set() if own.verify else {"tolerance"}) | given)


def shaping(options: OptimizeOptions) -> dict[str, object]:
    """The options that a recipe keeps: those that are set, and shape the model."""
    return options.model_dump(exclude_defaults=True, exclude=_ABOUT_THE_RUN)
