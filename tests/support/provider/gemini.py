"""Gemini's generateContent, also at Vertex's paths."""

import json

from tests.support.provider.work import RejectedError, Stream, Whole

_INPUT = ("contents", "systemInstruction", "tools", "generateContentRequest")


def _limit(body):
    for name in ("max_tokens", "max_completion_tokens", "maxOutputTokens", "stream_options"):
        if name in body:
            raise RejectedError(f'Invalid JSON payload received. Unknown name "{name}"')
    if "generationConfig" in body and "generation_config" in body:
        raise RejectedError("Invalid JSON payload received. 'generation_config' is given twice")
    config = body.get("generationConfig") or body.get("generation_config") or {}
    return config.get("maxOutputTokens", config.get("max_output_tokens"))


def _event(value):
    return f"data: {json.dumps(value)}\r\n\r\n".encode()


def generate(request, model, method):
    stream = method == "streamGenerateContent"
    answer = request.generate(model, request.count(*_INPUT), _limit(request.body), stream=stream)
    so_far = {"promptTokenCount": answer.input_tokens, "totalTokenCount": answer.input_tokens}
    usage = so_far | {"candidatesTokenCount": answer.words, "totalTokenCount": answer.total_tokens}
    if answer.reasoning:
        usage["thoughtsTokenCount"] = answer.reasoning
    if answer.cached_tokens:
        usage["cachedContentTokenCount"] = answer.cached_tokens

    def chunk(text, usage, **finish):
        candidate = {"content": {"role": "model", "parts": [{"text": text}]}, "index": 0} | finish
        head = {"modelVersion": model, "responseId": answer.id}
        return {"candidates": [candidate], "usageMetadata": usage} | head

    reason = "MAX_TOKENS" if answer.is_cut else "STOP"
    if not stream:
        return Whole(chunk(answer.text, usage, finishReason=reason))
    chunks = [*(chunk(p, so_far) for p in answer.pieces), chunk("", usage, finishReason=reason)]
    return Stream(chunks, _event) if request.query.get("alt") == "sse" else Whole(chunks)


def count(request):
    return Whole({"totalTokens": request.count(*_INPUT)})


def upload(request):
    """The first request is told where to send the file."""
    if "upload_id" not in request.query:
        url = f"{request.provider.url}{request.path}?upload_id=1"
        return Whole({}, headers={"x-goog-upload-url": url})
    return Whole({"file": {"name": "files/uploaded"}}, headers={"x-goog-upload-status": "final"})


PAID = {r"POST .*/models/([^/:]+):(generateContent|streamGenerateContent)": generate}
FREE = {r"POST .*/models/[^/:]+:countTokens": count, r"POST /upload/v1beta/files": upload}
