// node main.js FILE charges the orders in that file, and ends when none is open.

import {setTimeout as sleep} from 'node:timers/promises';

import {charge} from './charge.js';
import {resumeReadyOrders} from './ready.js';
import {Store} from './store.js';

const store = new Store(process.argv[2]);

// As process 1 it would ignore the signal, and use up the time that the proxy needs to finish.
process.on('SIGTERM', () => process.exit(143));

async function finishOrders() {
  while (store.hasOpenOrders()) {
    const order = store.next();
    if (!order) await sleep(100);
    else store.finish(order.state === 'open' ? await fulfil(order) : order.state);
  }
}

/** Gives the order's new state. One that waits leaves the queue until its record is ready. */
async function fulfil(order) {
  const [step, reason] = await charge(order);
  console.log(`order ${order.id}: ${step} (${reason})`);
  if (step === 'retry') {
    await sleep(1000);
    store.queue(order.id);
  }
  return step === 'retry' || step === 'wait' ? 'open' : step;
}

await Promise.race([finishOrders(), resumeReadyOrders((id) => store.queue(id))]);
process.exit(0);
