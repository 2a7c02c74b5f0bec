// Groups log entries into display blocks.

import { getStateTraits } from "../states.js";

/** Return one block per entry, with continued text joined. A tool call may have a `result`. */
export function buildBlocks(entries) {
  return pairResults(dropBriefQueuedStates(joinContinuedEntries(entries)));
}

function joinContinuedEntries(entries) {
  const blocks = [];
  for (const entry of entries) {
    const lastBlock = blocks.at(-1);
    if (!lastBlock?.continues) {
      blocks.push({ ...entry });
      continue;
    }
    Object.assign(lastBlock, { text: lastBlock.text + entry.text, continues: entry.continues });
    if (entry.markup !== undefined) lastBlock.markup = null; // each page parsed only a part
  }
  return blocks;
}

/** Every run is queued first. Keep a `queued` block only if it lasted at least a second. */
function dropBriefQueuedStates(blocks) {
  const isBrief = (block, nextBlock) =>
    block.state === "queued" && nextBlock && Date.parse(nextBlock.at) - Date.parse(block.at) < 1000;
  return blocks.filter((block, index) => !isBrief(block, blocks[index + 1]));
}

/**
 * A result has no call id, and parallel calls finish in any order. A result is therefore attached
 * to a call only if no other call was pending; otherwise it remains a separate block.
 */
function pairResults(blocks) {
  const [topLevel, nestedLevel] = [{ pendingCount: 0 }, { pendingCount: 0 }];
  const pairedResults = new Set();
  for (const block of blocks) {
    const level = block.nested ? nestedLevel : topLevel;
    if (block.kind === "tool") {
      level.soleCall = level.pendingCount++ ? null : block;
    } else if (block.kind === "result") {
      level.pendingCount = Math.max(level.pendingCount - 1, 0);
      if (level.soleCall?.result) {
        // Surplus result: the page starts in the middle of parallel calls.
        pairedResults.delete(level.soleCall.result);
        level.soleCall = level.soleCall.result = null;
      } else if (level.soleCall) {
        level.soleCall.result = block;
        pairedResults.add(block);
      }
    } else if (block.state && !getStateTraits(block.state).live) {
      topLevel.pendingCount = nestedLevel.pendingCount = 0; // the run ended, so no call is pending
    }
  }
  return blocks.filter((block) => !pairedResults.has(block));
}
