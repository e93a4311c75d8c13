import { readFailures } from "../../verdict/survey.ts";
import type { Query } from "../command.ts";
import { ownerJson, ownerTable } from "../render/owners.ts";
import { lookedAt, lookedAtLines, surveyWarnings } from "../render/survey.ts";
import { report } from "../render/text.ts";

export default {
  usage: "[--network NETWORK] [--snapshot FILE]",
  about: "Shows every container that has rules, a record or a lease on this node, with its verdict. Changes nothing.",
  flags: ["network", "snapshot"],
  examples: ["ledger list", "ledger list --json | jq '.owners[] | select(.verdict != \"live\")'"],
  async answer(node, context) {
    const { network } = context.flags;
    const survey = await node.survey();
    const judgements = survey.judgements.filter(({ owner }) => !network || owner.network === network);
    return report(context, {
      json: { owners: judgements.map(ownerJson), lookedAt: lookedAt(survey) },
      lines: () => [
        ...(judgements.length > 0 ? ownerTable(judgements) : ["No pods were found.", ""]),
        ...lookedAtLines(survey),
      ],
      problems: readFailures(survey),
      warnings: surveyWarnings(survey),
    });
  },
} satisfies Query;
