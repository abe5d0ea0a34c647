"""Check a request in the form of OpenAI's chat completions."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, model_validator

from .probes import Chat


class RequestError(ValueError):
    """The request cannot be served. The message says why, and quotes none of its text."""


def _joined(content: Any) -> Any:
    """Join content that comes in parts. Anything but text stays a list, and is refused."""
    is_text = isinstance(content, list) and all(
        isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
    )
    return "\n".join(part["text"] for part in content) if is_text else content or ""


class _Arguments(BaseModel):
    name: str
    arguments: str = "{}"


class _Call(BaseModel):
    id: str
    function: _Arguments


class _Message(BaseModel):
    role: Annotated[
        Literal["system", "user", "assistant", "tool"],
        BeforeValidator(lambda role: "system" if role == "developer" else role),
    ]
    content: Annotated[str, BeforeValidator(_joined)] = ""
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None


class _Function(BaseModel):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None


class _Tool(BaseModel):
    type: Literal["function"] = "function"
    function: _Function


class _Format(BaseModel):
    type: Literal["text"]


class _TemplateOptions(BaseModel, extra="forbid"):
    enable_thinking: bool | None = None


class ChatRequest(BaseModel):
    messages: Annotated[list[_Message], Field(min_length=1)]
    tools: list[_Tool] = []
    tool_choice: Literal["auto", "none"] = "auto"
    parallel_tool_calls: bool = True
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    temperature: Annotated[float, Field(ge=0)] = 0.0
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    seed: int | None = None
    stop: Annotated[list[str], BeforeValidator(lambda s: [s] if isinstance(s, str) else s)] = []
    chat_template_kwargs: _TemplateOptions = _TemplateOptions()
    # These would change the answer, so a request that needs them is refused and not misanswered.
    n: Literal[1] = 1
    logprobs: Literal[False] = False
    logit_bias: Annotated[dict[str, float], Field(max_length=0)] = {}
    frequency_penalty: Annotated[float, Field(ge=0, le=0)] = 0
    presence_penalty: Annotated[float, Field(ge=0, le=0)] = 0
    response_format: _Format | None = None

    @classmethod
    def parse(cls, body: Any) -> Self:
        try:
            return cls.model_validate(body)
        except ValidationError as error:
            fault = error.errors()[0]
            field = ".".join(map(str, fault["loc"])) or "The request"
            raise RequestError(f"{field}: {fault['msg']}.") from None

    @model_validator(mode="before")
    @classmethod
    def _other_names(cls, body: Any) -> Any:
        if not isinstance(body, dict):
            return body
        body = {name: value for name, value in body.items() if value is not None}
        if "prompt" in body:
            body.setdefault("messages", [{"role": "user", "content": body["prompt"]}])
        return body | {"max_tokens": body.get("max_completion_tokens", body.get("max_tokens"))}

    def chat(self) -> Chat:
        return [message.model_dump(exclude_none=True) for message in self.messages]

    def offered_tools(self) -> Chat:
        tools = self.tools if self.tool_choice == "auto" else []
        return [tool.model_dump(exclude_none=True) for tool in tools]
