// Charges an order through Stripe's own SDK, whose retries stay on.

import Stripe from 'stripe';

const proxy = new URL(process.env.STRIPE_URL);
const stripe = new Stripe(process.env.STRIPE_KEY, {
  host: proxy.hostname,
  port: proxy.port,
  protocol: 'http',
  telemetry: false,
});

/** Gives the next step (paid, declined, wait, retry or review), and the reason for it. */
export async function charge(order) {
  try {
    const payment = await pay(order);
    // The proxy commits any 2xx, and Stripe answers 200 for a payment that has yet to succeed.
    if (payment?.status === 'succeeded') return ['paid', payment.id];
    return ['review', payment?.status ?? 'not listed'];
  } catch (error) {
    if (!(error instanceof Stripe.errors.StripeError)) throw error;
    return [nextStep(error), `${error.statusCode ?? 'no reply'} ${error.code ?? error.type}`];
  }
}

async function pay(order) {
  try {
    return await stripe.paymentIntents.create(
      {
        amount: order.cents,
        currency: 'eur',
        customer: order.customer,
        payment_method: order.card,
        confirm: true,
        off_session: true,
        metadata: {order: order.id}, // The key is made of this.
      },
      {headers: {'Kubeffect-Context': JSON.stringify({order: order.id})}},
    );
  } catch (error) {
    if (problem(error) !== 'already-done') throw error;
    return findPayment(order);
  }
}

async function findPayment(order) {
  for await (const payment of stripe.paymentIntents.list({customer: order.customer, limit: 100})) {
    const wasDeclined = payment.status === 'requires_payment_method';
    if (payment.metadata.order === order.id && !wasDeclined) return payment;
  }
}

// The status alone does not say who answered: Stripe has a 409 and a 424 of its own.
function problem(error) {
  return error.rawType === 'kubeffect' ? error.code : null;
}

function nextStep(error) {
  // Nobody is going to find out, so the record will not become ready again.
  if (problem(error) === 'outcome-unknown' && error.raw.reason === 'GivenUp') return 'review';
  if (['outcome-unknown', 'awaiting-approval'].includes(problem(error))) return 'wait';
  if (problem(error) === 'denied' && error.raw.reason === 'DeniedByApprover') return 'declined';
  // A retry is safe even after a lost reply: the proxy refuses it until the outcome is known.
  const status = error.statusCode;
  if (!status || [408, 409, 429].includes(status) || status >= 500) return 'retry';
  if (error.headers['kubeffect-outcome'] === 'not_sure_if_saved') return 'retry';
  return error.type === 'StripeCardError' ? 'declined' : 'review';
}
