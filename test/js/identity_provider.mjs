// A real identity provider on loopback. It prints its issuer, and takes any name with any password.
// Usage: node identity_provider.mjs SECRET
import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import Provider from "oidc-provider";

const secret = process.argv[2];
const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;
const machine = (client_id) => ({
  client_id,
  client_secret: secret,
  grant_types: ["client_credentials"],
  redirect_uris: [],
  response_types: [],
});

const provider = new Provider(issuer, {
  clients: ["robot", "other", "brief", "opaque", "caisson"].map(machine),
  jwks: { keys: [generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" })] },
  cookies: { keys: [secret] },
  scopes: ["openid", "offline_access", "sandbox"],
  // A name such as ada+sre is ada, in the group sre.
  claims: { openid: ["sub"], email: ["email", "email_verified"], profile: ["groups"] },
  findAccount: (_context, sub) => {
    const [name, ...groups] = sub.split("+");
    return { accountId: sub, claims: () => ({ sub, groups, email: `${name}@corp.test`, email_verified: name !== "unverified" }) };
  },
  rotateRefreshToken: true,
  ttl: { ClientCredentials: (_context, _token, client) => (client.clientId === "brief" ? 1 : 600) },
  features: {
    clientCredentials: { enabled: true },
    registration: { enabled: true },
    introspection: { enabled: true, allowedPolicy: () => true },
    revocation: { enabled: true },
    resourceIndicators: {
      getResourceServerInfo: (_context, audience, client) => ({
        audience,
        scope: "sandbox",
        accessTokenFormat: client.clientId === "opaque" ? "opaque" : "jwt",
      }),
    },
  },
});
server.on("request", provider.callback());
console.log(`issuer ${issuer}`);
