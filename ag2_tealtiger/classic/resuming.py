"""Runs an approval in a turn that no person has started, apart from any chat that the agent is in."""

from autogen import ConversableAgent
from autogen.agentchat.group import ContextVariables
from autogen.agentchat.group.group_tool_executor import GroupToolExecutor

from ag2_tealtiger.classic.agents import Agent, name_of
from ag2_tealtiger.classic.call_style import ASYNC, SYNC, CallStyle
from ag2_tealtiger.classic.chats import Chat, ClassicTurn, during, guard_of
from ag2_tealtiger.classic.facts import VARIABLES
from ag2_tealtiger.classic.messages import Message, text_in
from ag2_tealtiger.classic.models import approved_proposal
from ag2_tealtiger.classic.patches import wrapped
from tealtiger.checks.resumption import Claim
from tealtiger.enforcer import Enforcer

_ASKING_A_PERSON = (
    ConversableAgent.check_termination_and_human_reply,
    ConversableAgent.a_check_termination_and_human_reply,
)


async def _resume(
    style: CallStyle,
    guard: Enforcer,
    agent: Agent,
    referral_id: str,
    *,
    executor: Agent = None,
    messages: list[Message] | None = None,
) -> str:
    """`messages` is the conversation so far, and is extended. By default the agent runs its own tools."""
    if guard_of(agent) is not guard:
        raise ValueError(f"Attach agent {agent.name!r} to this guard before you resume it.")
    if style.blocking:
        claim = guard.claim_referral(referral_id, name_of(agent))
    else:
        claim = await guard.a_claim_referral(referral_id, name_of(agent))
    try:
        executor = executor or _executor_for(agent, claim)
        is_code = "tool_calls" not in (approved_proposal(claim.opening) or {"tool_calls": ()})
        if is_code and executor.code_executor is None and not executor._code_execution_config:
            raise ValueError("The approved call is code. Give an `executor` that can run it.")
        with wrapped(executor):
            return await _converse(style, claim, agent, executor, [] if messages is None else messages)
    finally:
        await style.use_store(guard, guard.release_referral, claim, messages is not None)


resume, resume_blocking = ASYNC.bind(_resume), SYNC.bind(_resume)


def _executor_for(agent: Agent, claim: Claim) -> Agent:
    """It has the name of the one that was to run the call, so that the same freezes bind it."""
    executor = ConversableAgent(
        claim.referral.executor or agent.name, llm_config=False, human_input_mode="NEVER"
    )
    variables = ContextVariables(claim.injected(VARIABLES))
    for tool in agent.tools:
        copy = GroupToolExecutor().make_tool_copy_with_context_variables(tool, variables)
        executor.register_for_execution(silent_override=True)(copy or tool)
    executor.register_function(agent.function_map, silent_override=True)
    return executor


async def _converse(
    style: CallStyle, claim: Claim, agent: Agent, executor: Agent, history: list[Message]
) -> str:
    chat, opening = Chat([agent]), claim.opening
    chat.parent, chat.scope, chat.conversation = None, claim.scope, claim.referral.actor.conversation
    chat.group, chat.is_async = claim.referral.actor.group_chat, not style.blocking
    chat.outer_conversation = claim.referral.actor.outer_conversation
    chat.works_for, chat.bound_by = claim.referral.works_for, claim.referral.bound_by
    turn = ClassicTurn(agent, chat, messages=history, style=style, serving=True)
    chat.verdicts.keep_resumed(opening)
    for notice in opening.notices:
        turn.add_notice(notice)
    if claim.refusal is not None:
        return claim.refusal
    reply, call_id = approved_proposal(opening), next((call.call_id for call in opening.calls), None)
    for _ in range(agent.max_consecutive_auto_reply() + 1):
        if reply is not None:
            history.append(reply)
            work = ClassicTurn(executor, chat, agent, [reply], style=style, code_call_id=call_id)
            if (results := await _run(work)) is None:
                break
            history.append(results)
        call_id = None
        with during(turn):
            generate = agent.generate_reply if style.blocking else agent.a_generate_reply
            said = await style.result_of(generate(messages=history, exclude=_ASKING_A_PERSON))
        reply = {"role": "assistant", **(said if isinstance(said, dict) else {"content": said or ""})}
    return text_in(history[-1])


async def _run(turn: ClassicTurn) -> Message | None:
    """The results of the calls or the code in the turn's message, if it has any."""
    style, chat, executor, reply, results = turn.style, turn.chat, turn.agent, turn.last_message, None
    with during(turn):
        if reply.get("tool_calls"):
            run = (
                executor.generate_tool_calls_reply if style.blocking else executor.a_generate_tool_calls_reply
            )
            _, results = await style.result_of(run([reply]))
            chat.verdicts.know_results(results)
            return dict(results)
        if executor.code_executor is not None:
            _, results = executor._generate_code_execution_reply_using_executor([reply])
        elif executor._code_execution_config:
            _, results = executor.generate_code_execution_reply([reply])
    if results is None:
        return None
    chat.verdicts.know(results)
    return {"role": "user", "content": results}
