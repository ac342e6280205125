// Takes up ready work: a doubt that was settled, or a request that was approved or denied.

import {execFile, spawn} from 'node:child_process';
import {createInterface} from 'node:readline';
import {promisify} from 'node:util';

const kubeffect = process.env.KUBEFFECT_PROGRAM ?? 'kubeffect';

/** Runs until it fails. `queue` must have stored the order's id by the time that it resolves. */
export async function resumeReadyOrders(queue) {
  const list = ['list', '--ready', '--action=stripe.charge', '--watch', '--output=jsonl'];
  const watch = spawn(kubeffect, list, {stdio: ['ignore', 'pipe', 'inherit']});
  process.on('exit', () => watch.kill());
  for await (const line of createInterface({input: watch.stdout})) {
    const {context, receipt} = JSON.parse(line);
    if (context.order) await queue(context.order);
    // Only now, so that a crash repeats the work and loses none.
    await promisify(execFile)(kubeffect, ['acknowledge', receipt]);
  }
  throw new Error('`kubeffect list --ready --watch` has ended.');
}
