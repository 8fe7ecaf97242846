"""What a clause is checked for, and the rules that flag it with no model. The limits are only examples."""

import re
from dataclasses import dataclass
from typing import Literal

from clauses import Clause, fold, sentences
from periods import periods
from pydantic import BaseModel
from wording import Language, Phrase, phrase

CheckId = Literal[
    "payment", "liability", "term", "social_insurance", "non_compete", "termination", "changes", "disputes"
]


class Concern(BaseModel):
    check: CheckId
    quote: str
    concern: str


class Finding(Concern):
    by: Literal["rule", "model"]


@dataclass(frozen=True)
class Rule:
    """Flags a sentence that matches `pattern`. With `over`, it must also name more than that many days."""

    concern: Phrase
    pattern: str
    unless: str = "(?!)"
    over: int | None = None
    nearest: bool = False
    """Count only the period nearest to the match, for a sentence that is likely to name others."""

    def flags(self, sentence: str) -> bool:
        found = re.search(self.pattern, sentence)
        if not found or re.search(self.unless, sentence):
            return False
        if self.over is None:
            return True

        def distance(period: re.Match[str]) -> tuple[int, int]:
            between = sentence[min(period.end(), found.end()) : max(period.start(), found.start())]
            return len(re.findall("[,;]", between)), len(between)

        lengths = [days for _, days in sorted(periods(sentence), key=lambda one: distance(one[0]))]
        return any(days > self.over for days in (lengths[:1] if self.nearest else lengths))


@dataclass(frozen=True)
class Check:
    name: Phrase
    question: str
    """What a model is asked."""
    topic: str
    """Matches text on this subject."""
    required: bool
    rules: list[Rule]


NON_COMPETE = r"non-?compet|\bcompet(?:e|ing|itor)|竞业|竞争"
SOCIAL_INSURANCE = r"social (?:insurance|security)|national insurance|社会保险|社保|五险"

CHECKS: dict[CheckId, Check] = {
    "payment": Check(
        phrase("Payment", "付款"),
        "Is payment due after more than 60 days, wholly in advance, or never refunded?",
        r"\bpay|\bpaid\b|invoice|付款|支付|货款|结算",
        required=True,
        rules=[
            Rule(
                phrase("Payment may take more than 60 days.", "付款期限可能超过60日。"),
                r"(?:\bpa(?:y|id)|\binvoice|\bdue\b).*\b(?:within|after|later than|from)\b"
                r"|\bwithin\b.*\bpay|\bnet[ -]?\d|[内后].*(?:付|结算)|(?:付款|结算)期|账期",
                unless=r"liab|warrant|terminat|质保|保修",
                over=60,
            ),
            Rule(
                phrase("The whole price is paid in advance.", "全部价款须预先支付。"),
                r"(?:in full|100 ?%|(?:whole|full|entire) (?:price|fee|amount)).{0,40}"
                r"(?:in advance|before delivery|up ?front)|(?:预付|前.{0,8}付).{0,8}(?:全部|全额|全款|100%)",
            ),
            Rule(
                phrase("Money that was paid is not refunded.", "已付款项不予退还。"),
                r"non-?refundable|\bno refunds?\b|not (?:be )?refund|不予退[还款]|概不退",
            ),
        ],
    ),
    "liability": Check(
        phrase("Liability", "责任"),
        "Is a party's liability unlimited, wholly excluded or one-sided, or must it indemnify the other?",
        r"liab(?:le|ilit)|indemni|违约责任|赔偿|违约金",
        required=True,
        rules=[
            Rule(
                phrase("Some liability has no cap.", "赔偿责任没有上限。"),
                r"liabilit.{0,80}(?:unlimited|uncapped|not (?:be )?(?:limited|capped))"
                r"|(?:unlimited|uncapped) liabilit|无限责任|(?:赔偿|责任).{0,20}(?:不设|没有|无)上限",
                unless="including,? but not limited",
            ),
            Rule(
                phrase("A party excludes all its liability.", "一方免除了自己的全部责任。"),
                r"\bno liability|not (?:be )?liable for any|不承担任何.{0,4}责任|概不负责",
                unless="force majeure|不可抗力",
            ),
            Rule(
                phrase("A party must cover claims against the other.", "一方须承担对方受到的索赔。"),
                r"(?:shall|will|must|agrees to) (?:defend,? (?:and )?)?indemnify"
                r"|第三[方人].{0,10}索赔.{0,20}承担",
            ),
        ],
    ),
    "term": Check(
        phrase("Term and probation", "合同期限与试用期"),
        "Is the term unclear, or is probation longer than six months?",
        r"\bterm\b|probation|indefinite|合同期|固定期限|试用期",
        required=True,
        rules=[
            Rule(
                phrase("Probation is longer than six months.", "试用期超过六个月。"),
                "probation|trial period|试用期",
                over=183,
                nearest=True,
            )
        ],
    ),
    "social_insurance": Check(
        phrase("Social insurance", "社会保险"),
        "Is social insurance waived, delayed, replaced by cash or left to the employee?",
        SOCIAL_INSURANCE,
        required=True,
        rules=[
            Rule(
                phrase("The employer may not be paying social insurance.", "用人单位可能不缴纳社会保险。"),
                rf"^(?=.*(?:{SOCIAL_INSURANCE})).*(?:waive|in lieu|instead of|opts? out|solely responsible"
                r"|not (?:pay|contribute|enrol|make)"
                r"|放弃|不(?:予|再|为.{0,4})?(?:缴|办理)|自行(?:缴|承担)|代替)",
                unless="not (?:be )?waive|不得",
            )
        ],
    ),
    "non_compete": Check(
        phrase("Non-compete", "竞业限制"),
        "Does a non-compete last more than two years, go unpaid or reach too far?",
        NON_COMPETE,
        required=False,
        rules=[
            Rule(phrase("It lasts more than two years.", "竞业限制超过二年。"), NON_COMPETE, over=731),
            Rule(
                phrase("It is unpaid.", "竞业限制没有经济补偿。"),
                rf"^(?=.*(?:{NON_COMPETE})).*(?:(?:\bno|without) (?:\w+ )?(?:compensation|pay)|unpaid"
                r"|(?:不|无需|无须)(?:予|另行)?(?:支付|给予).{0,8}补偿)",
            ),
        ],
    ),
    "termination": Check(
        phrase("Termination and renewal", "解除与续期"),
        "Can a party end the contract at will, or does it renew by itself?",
        r"terminat|\brenew|解除|终止|续期",
        required=True,
        rules=[
            Rule(
                phrase("It can be ended without cause or notice.", "合同可被任意解除。"),
                r"\bmay (?!not).{0,30}terminate.{0,80}(?:at any time|without (?:cause|notice)|for convenience"
                r"|any (?:or no )?reason)|may at any time terminate"
                r"|(?<!不)(?:可以?|有权)随时.{0,6}(?:解除|终止)",
                unless="neither|no party",
            ),
            Rule(
                phrase("It renews unless someone acts.", "合同到期自动续期。"),
                r"automatically (?:be )?(?:renew|extend)|(?:renew|extend)\w* automatically"
                r"|自动(?:续|顺延|延长)",
                unless=r"(?:\bnot|never) (?:be )?(?:automatically|renew|extend)|不会?自动",
            ),
        ],
    ),
    "changes": Check(
        phrase("One-sided changes", "单方变更"),
        "Can one party change the terms, the price or the pay without the other?",
        r"amend|\bchange|\bvary|变更|调整",
        required=False,
        rules=[
            Rule(
                phrase("One party can change the terms alone.", "一方可以单方变更合同内容。"),
                r"\bmay (?!not).{0,20}(?:change|amend|vary|modify|increase|reduce).{0,80}"
                r"(?:at any time|sole discretion|without (?:\S+ ){0,3}(?:notice|consent))"
                r"|(?<!不)(?:可以?|有权)(?:单方面?|随时).{0,4}(?:变更|调整|修改)",
                unless="neither|no party",
            )
        ],
    ),
    "disputes": Check(
        phrase("Disputes", "争议解决"),
        "Does a party give up its right to sue, or is it unclear where disputes are decided?",
        r"governed by|governing law|\bcourts? of|arbitrat|jurisdiction|争议|仲裁|法院",
        required=True,
        rules=[
            Rule(
                phrase("A party gives up a legal remedy.", "一方放弃了法律救济。"),
                r"waives?\b.{0,40}(?:\bsue\b|jury|class action)|(?:放弃|不得).{0,10}(?:起诉|诉讼|申请仲裁)",
            )
        ],
    ),
}


def apply_rules(clause: Clause, checks: list[CheckId], language: Language) -> list[Finding]:
    return [
        Finding(check=check, quote=sentence, concern=rule.concern[language], by="rule")
        for sentence in dict.fromkeys(sentences(clause))
        for check in checks
        for rule in CHECKS[check].rules
        if rule.flags(fold(sentence))
    ]


def is_about(check: CheckId, text: str) -> bool:
    return bool(re.search(CHECKS[check].topic, fold(text)))


def verbatim(quote: str, clause: Clause) -> str | None:
    """Give the clause's own text for a quote that differs from it only in white space, or else None."""
    pattern = r"\s+".join(map(re.escape, quote.split()))
    # Or "0 days" would pass as a quote of "90 days".
    edge = "(?!(?<=[A-Za-z0-9])[A-Za-z0-9])"
    found = re.search(edge + pattern + edge, clause.text)
    return found[0] if found and len(re.findall(r"\w", quote)) >= 4 else None
