"""What the vendors' servers answer. test_sdks.py has their own SDKs read these."""

import json


def openai_reply(text="hi", call=None):
    message = {"role": "assistant", "content": text}
    if call:
        function = {"name": call[0], "arguments": json.dumps(call[1])}
        message["tool_calls"] = [{"id": "call_1", "type": "function", "function": function}]
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": "model-1",
        "choices": [
            {"index": 0, "message": message, "finish_reason": "tool_calls" if call else "stop"}
        ],
        "usage": {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10},
    }


def openai_stream(*texts):
    whole = openai_reply()
    common = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1}
    deltas = [{"role": "assistant"}, *({"content": text} for text in texts)]
    chunks = [
        *({"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas),
        {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
        {"choices": [], "usage": whole["usage"]},
    ]
    events = [json.dumps({**common, "model": "model-1", **c}, ensure_ascii=False) for c in chunks]
    return [f"data: {event}\n\n".encode() for event in (*events, "[DONE]")]


def openai_embeddings(*vectors):
    rows = [{"object": "embedding", "index": i, "embedding": v} for i, v in enumerate(vectors)]
    usage = {"prompt_tokens": 2, "total_tokens": 2}
    return {"object": "list", "model": "model-1", "data": rows, "usage": usage}


def anthropic_reply(text="hi", call=None):
    content = [{"type": "text", "text": text}] if text else []
    if call:
        content.append({"type": "tool_use", "id": "toolu_1", "name": call[0], "input": call[1]})
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "model-1",
        "content": content,
        "stop_reason": "tool_use" if call else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 7, "output_tokens": 3},
    }


def anthropic_stream(*texts):
    start = {**anthropic_reply(""), "usage": {"input_tokens": 7, "output_tokens": 1}}
    deltas = [{"type": "text_delta", "text": text} for text in texts]
    events = [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        {"type": "ping"},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"output_tokens": 3},
        },
        {"type": "message_stop"},
    ]
    return [f"event: {e['type']}\r\ndata: {json.dumps(e)}\r\n\r\n".encode() for e in events]


REPLIES = {"openai": openai_reply, "anthropic": anthropic_reply}
STREAMS = {"openai": openai_stream, "anthropic": anthropic_stream}
EVENTS = {"content-type": "text/event-stream"}
