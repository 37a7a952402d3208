"""The fake provider behind xAI's gRPC API."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

from tests.support.providers.server import Refused

_providers = {}


def xai_host(provider):
    """Where `provider` now answers. The SDK needs no certificate for `localhost`."""
    _providers["current"] = provider
    return f"localhost:{_start()[1]}"


@cache
def _start():
    import grpc
    from google.protobuf.json_format import MessageToDict, ParseDict
    from xai_sdk.proto import chat_pb2, chat_pb2_grpc

    def answer(request, context, is_stream):
        try:
            body = MessageToDict(request, preserving_proto_field_name=True)
            return _providers["current"].answer("/xai_api.Chat", body, is_stream)
        except Refused as refusal:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(refusal))

    class Chat(chat_pb2_grpc.ChatServicer):
        def GetCompletion(self, request, context):
            return ParseDict(answer(request, context, False)[0], chat_pb2.GetChatCompletionResponse())

        def GetCompletionChunk(self, request, context):
            _, events, step = answer(request, context, True)
            for index, event in enumerate(events):
                if index == 5 and step == "hang":
                    _providers["current"].wait()
                if index == 5 and step in ("break", "error"):
                    context.abort(grpc.StatusCode.INTERNAL, "Broken")
                yield ParseDict(event, chat_pb2.GetChatCompletionChunk())

    server = grpc.server(ThreadPoolExecutor(16))
    chat_pb2_grpc.add_ChatServicer_to_server(Chat(), server)
    port = server.add_secure_port("localhost:0", grpc.local_server_credentials())
    server.start()
    return server, port
