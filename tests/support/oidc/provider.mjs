// An OIDC provider that asks for no password. Its working directory holds its settings.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { createServer } from "node:https";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

const read = (file) => JSON.parse(readFileSync(file));
const { issuer, clients } = read("settings.json");
const account = (name) => read("accounts.json")[name];
const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
const HOUR = 3600;

const provider = new Provider(issuer, {
  clients: clients.map((client) => ({
    ...client,
    redirect_uris: ["https://inbox.shop.example/auth/callback"],
    grant_types: ["authorization_code", "refresh_token"],
  })),
  jwks: { keys: [{ ...key, kid: randomUUID() }] },
  cookies: { keys: [randomUUID()] },
  claims: { email: ["email", "email_verified"], profile: ["groups", "preferred_username"] },
  conformIdTokenClaims: false, // Kubernetes reads only the ID token.
  features: { devInteractions: { enabled: false } }, // Its pages load fonts from the internet.
  renderError: (ctx, out) => { ctx.body = out; },
  pkce: { required: () => true },
  findAccount: (_, sub) => account(sub) && { accountId: sub, claims: () => ({ ...account(sub).claims, sub }) },
  issueRefreshToken: (_, __, code) => account(code.accountId).renews,
  rotateRefreshToken: true, // A second use of one revokes them all.
  ttl: {
    IdToken: (ctx) => account(ctx.oidc.account.accountId).seconds,
    ...Object.fromEntries(["AccessToken", "Grant", "Interaction", "RefreshToken", "Session"].map((name) => [name, HOUR])),
  },
});

// Each test's inbox has a port of its own.
provider.Client.prototype.redirectUriAllowed = (uri) =>
  /^(http:\/\/127\.0\.0\.1:\d+|https:\/\/inbox\.shop\.example)\/auth\/callback$/.test(uri);

provider.on("grant.success", ({ oidc, body }) => {
  const secrets = [oidc.params.code, body.id_token, body.access_token, body.refresh_token].filter(Boolean);
  const entry = { account: oidc.account.accountId, grant: oidc.params.grant_type, secrets };
  appendFileSync("issued.jsonl", `${JSON.stringify(entry)}\n`);
});

async function signIn(request, response) {
  if (request.method === "GET") {
    response.setHeader("Content-Type", "text/html");
    return response.end(`<!doctype html><title>Sign in</title>
      <form method="post"><label>Account <input name="account"></label><button>Sign in</button></form>`);
  }
  const accountId = new URLSearchParams(await text(request)).get("account");
  if (!account(accountId)) return provider.interactionFinished(request, response, { error: "access_denied" });
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  return provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}

const serve = provider.callback();
const pem = readFileSync("provider.pem");
// By default it closes an idle connection after as long as httpx would still reuse it.
createServer({ key: pem, cert: pem, keepAliveTimeout: HOUR * 1000 }, (request, response) => {
  if (existsSync("down")) return request.socket.destroy();
  return (request.url.startsWith("/interaction/") ? signIn : serve)(request, response);
}).listen(new URL(issuer).port, "127.0.0.1", () => console.log("listening"));
