from pydantic import BaseModel, ConfigDict


class Schema(BaseModel):
    # Building validators on first use keeps the command's start-up short.
    model_config = ConfigDict(defer_build=True)
