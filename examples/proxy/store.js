// Stands in for your database and your queue: one JSON file of `orders` and `queue`.

import {readFileSync, renameSync, writeFileSync} from 'node:fs';

export class Store {
  constructor(file) {
    this.file = file;
    this.data = JSON.parse(readFileSync(file, 'utf8'));
  }

  hasOpenOrders() {
    return this.data.orders.some((order) => order.state === 'open');
  }

  /** The first in the queue. It stays there until `finish`, so a crash delivers it again. */
  next() {
    return this.data.orders.find((order) => order.id === this.data.queue[0]);
  }

  queue(id) {
    if (this.data.orders.some((order) => order.id === id)) this.data.queue.push(id);
    this.#save();
  }

  finish(state) {
    this.next().state = state;
    this.data.queue.shift();
    this.#save();
  }

  #save() {
    writeFileSync(`${this.file}.new`, JSON.stringify(this.data), {flush: true});
    renameSync(`${this.file}.new`, this.file);
  }
}
