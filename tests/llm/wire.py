"""What model servers send and are sent, written out by hand."""

import json

from sagaplan.testing import Http


def tool(name="weather", **parameters):
    schema = parameters or {"type": "object", "properties": {"city": {"type": "string"}}}
    return {"type": "function", "function": {"name": name, "description": "", "parameters": schema}}


def result(call_id, text="dry"):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def refusal(message, status=400, code=None, headers=None):
    return Http(status, {"error": {"message": message, "code": code}}, headers or {})


def stream(*events, done=True, newline="\n"):
    data = [json.dumps(event, ensure_ascii=False) for event in events] + ["[DONE]"] * done
    text = "".join(f"data: {one}{newline * 2}" for one in data)
    return Http(200, text, {"Content-Type": "text/event-stream"})


def response(*items, **fields):
    """A reply of the Responses API."""
    usage = {"input_tokens": 1000, "output_tokens": 7}
    return Http(200, {"status": "completed", "error": None, "output": list(items), "usage": usage} | fields)


def said(text, **fields):
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "id": "msg_1", "role": "assistant", "content": content, **fields}


def reasoning(number=1):
    return {"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": f"sealed-{number}"}


def function_call(name, arguments, number=1):
    ids = {"id": f"fc_{number}", "call_id": f"call_{number}"}
    return {"type": "function_call", **ids, "name": name, "arguments": json.dumps(arguments)}


def record_requests(model):
    """Return a list that gets the path and the headers of each request to a scripted model."""
    seen = []

    class Recording(model._server.RequestHandlerClass):
        def do_POST(self):
            seen.append((self.path, self.headers))
            super().do_POST()

    model._server.RequestHandlerClass = Recording
    return seen
