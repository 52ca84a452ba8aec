"""A language model whose signature is that of a chat. It still completes a prompt."""

from mlflow.types import Schema

from .completions import Completions


class Chat(Completions):
    name = "llm/v1/chat"

    def schemas(self) -> tuple[Schema, Schema]:
        from mlflow.types.llm import CHAT_MODEL_INPUT_SCHEMA, CHAT_MODEL_OUTPUT_SCHEMA

        return CHAT_MODEL_INPUT_SCHEMA, CHAT_MODEL_OUTPUT_SCHEMA
