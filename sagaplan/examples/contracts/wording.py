"""The opinion's fixed sentences, in English and Chinese."""

from typing import Literal

Language = Literal["en", "zh"]
Phrase = dict[Language, str]


def phrase(english: str, chinese: str) -> Phrase:
    return {"en": english, "zh": chinese}


PHRASES = {
    "title": phrase("Opinion on {}", "审查意见：{}"),
    "opening": phrase("Opening text", "首部"),
    "commercial": phrase("Reviewed as a purchase or service contract.", "按采购或服务合同审查。"),
    "employment": phrase("Reviewed as an employment contract.", "按劳动合同审查。"),
    "general": phrase("Reviewed with the general checks only.", "仅按通用清单审查。"),
    "counts": phrase("Clauses judged: {} of {}. Findings: {}.", "已审查{}条，共{}条，发现{}处问题。"),
    "no_model": phrase(
        "No model judged this contract: none is set, or it gave no usable answer. "
        "Rules flagged the clauses by their wording, and they miss what is worded otherwise.",
        "本意见未经模型判断：未配置模型，或模型没有给出可用的回答。条款由规则按措辞标记，措辞不同的问题会被遗漏。",
    ),
    "model": phrase("A model and the rules judged the clauses.", "条款由模型和规则共同审查。"),
    "rules_only": phrase("Only the rules judged these: {}.", "以下条款仅经规则审查：{}。"),
    "not_judged": phrase("Not judged, so read these yourself: {}.", "以下条款未能审查，请人工审阅：{}。"),
    "missing": phrase("No clause was found on: {}.", "未找到以下内容的条款：{}。"),
    "transcript": phrase(
        "The file could not be read, so the transcript beside it was reviewed. Compare the two.",
        "原文件无法读取，本意见依据其旁的文字稿，请与原件核对。",
    ),
    "pictures": phrase(
        "The file has pictures or embedded files, whose text was not read.",
        "文件含有图片或嵌入文件，其中的文字未被读取。",
    ),
    "odd_page": phrase(
        "A page does not read as English or Chinese, and may be garbled.",
        "有页面不像中文或英文，可能是乱码。",
    ),
    "tracked_changes": phrase(
        "The file has tracked changes, which were read as accepted.", "文件含有修订，已按全部接受修订读取。"
    ),
    "checklist": phrase("Checked for: {}.", "审查项目：{}。"),
    "parties": phrase("Parties", "当事人"),
    "no_parties": phrase(
        "No party's name was found, so no credit was looked up.", "未找到当事人名称，因此未查询信用。"
    ),
    "one_party": phrase("Only one party's name was found.", "只找到一方当事人的名称。"),
    "rating": phrase("credit rating {}", "信用等级{}"),
    "unrated": phrase("not in the credit register", "信用名录中没有记录"),
    "no_credit": phrase("the credit look-up failed: {}", "信用查询失败：{}"),
    "findings": phrase("Findings", "审查发现"),
    "by_rule": phrase("flagged by a rule", "规则标记"),
    "by_model": phrase("the model's view", "模型意见"),
    "failures": phrase("Clauses that were not judged", "未能审查的条款"),
    "past": phrase("Past contracts", "历史合同"),
    "cached": phrase(
        "The search failed, so these are the results that it gave for this check on {}.",
        "检索失败，以下是{}为该项目缓存的结果。",
    ),
    "no_search": phrase("The search failed, and nothing was cached.", "检索失败，且没有缓存。"),
    "no_past": phrase("Nothing similar was found.", "未找到类似条款。"),
}
