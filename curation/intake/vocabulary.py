"""The names under which files hold each thing that the layouts read. The first is Headwater's."""

import re

PROMPT = (
    "prompt", "instruction", "question", "query", "user_message", "user_input", "user_prompt",
    "user_query", "user_question", "customer_message", "input",
)  # fmt: skip
REPLY = (
    "completion", "response", "reply", "answer", "output", "assistant_message", "model_response",
    "assistant_response", "bot_response", "ai_response", "llm_response", "original_response",
    "assistant_answer", "assistant_reply", "ai_draft",
)  # fmt: skip
EDITED = (
    "edited", "edited_response", "edited_reply", "edited_answer", "edited_output", "edited_content",
    "corrected_response", "corrected_reply", "corrected_answer", "corrected_output",
    "corrected_content",
)  # fmt: skip
MESSAGES = ("messages", "conversations", "conversation", "chat", "dialogue", "contents")
HISTORY = ("history", "chat_history")
SYSTEM = ("system", "system_prompt", "system_instruction", "system_instructions", "instructions")
CHOSEN = ("chosen", "chosen_messages", "chosen_response", "preferred", "preferred_output")
REJECTED = (
    "rejected", "rejected_messages", "rejected_response", "dispreferred", "non_preferred_output",
)  # fmt: skip
REPLIES = ("replies", "responses", "completions", "answers", "candidates", "outputs", "generations")
BEST_FIRST = ("ranked_replies", "ranked_responses", "ranked_answers")
TRAJECTORY = ("steps", "traj", "trajectory")

WINNER = (
    "winner", "label", "preference", "preferred", "choice", "vote", "better", "better_response_id",
)  # fmt: skip
RANKING = ("scores", "ratings", "rewards", "ranks", "order", "ranking")
THUMBS = (
    "label", "kto_tag", "thumbs", "thumb", "thumbs_up", "liked", "vote", "helpful", "is_helpful",
    "was_helpful", "user_vote", "upvoted", "is_upvoted", "is_liked", "is_positive",
)  # fmt: skip
# Each may hold a thumb, a comment, or objects with either.
FEEDBACK = ("feedback", "user_feedback", "annotation", "feedbacks", "feedback_scores")
STARS = ("rating", "stars", "user_rating", "score")

ROLE = ("role", "from", "speaker", "sender", "author")
CONTENT = ("content", "value", "text", "message", "parts", "body")
CHAT_ID = (
    "conversation_id",
    "session_id",
    "chat_id",
    "thread_id",
    "conversation",
    "chat",
    "thread",
)
TURN = ("turn", "turn_id", "turn_index", "message_index")
MESSAGE_ID = ("message_id", "id", "uuid")
PARENT_ID = ("parent_message_id", "parent_id", "parent", "parent_message_uuid")

TIME = (
    "time", "timestamp", "tstamp", "created_at", "created_date", "date", "start_time", "datetime",
    "create_time", "created", "created_on", "sent_at", "inserted_at", "ts",
)  # fmt: skip
UPDATED = ("updated_at", "update_time", "modified_at", "last_modified")

_REPLY_NAME = "response|reply|answer|output|completion|prediction|summary"
# Such as `response_a` and `output2`. In `predictions`, the s is a plural.
REPLY_COLUMN = re.compile(rf"(?:{_REPLY_NAME})(?!s$)_?([a-z]|\d\d?)")
VOTE_COLUMN = re.compile(r"(?:annotator|rater|judge|labell?er|reviewer|vote)_?(?:\d+|[a-z])")

# Fields that stand in for each other. Mapping one of a group hides the rest of it.
TEXT_GROUPS = (
    PROMPT, REPLY, EDITED, MESSAGES, HISTORY, SYSTEM, CHOSEN, REJECTED, REPLIES + BEST_FIRST,
    TRAJECTORY, CONTENT,
)  # fmt: skip
LABEL_GROUPS = (WINNER, RANKING, THUMBS + FEEDBACK + STARS)

_OTHER_NAMES = (
    "tool_calls", "tool_call", "tool_call_id", "tool_use", "tool_use_id", "tool_result",
    "function_call", "function_response", "reasoning_content", "original_content", "is_deleted",
    "deleted_at", "is_created_by_user", "is_user", "is_bot", "model_name", "tool_name",
    "reasoning_text", "response_a", "response_b", "model_a", "model_b",
)  # fmt: skip
_GROUPS = (*TEXT_GROUPS, *LABEL_GROUPS, CHAT_ID, TURN, MESSAGE_ID, PARENT_ID, TIME, UPDATED)
# For names in camel case: `createdAt` is `created_at`.
WITHOUT_UNDERSCORES = {
    name.replace("_", ""): name for names in (*_GROUPS, _OTHER_NAMES) for name in names
}
