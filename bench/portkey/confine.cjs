// Loaded before Portkey's gateway. It may listen only on loopback, and connect only to the
// stand-in provider. Anything else ends the process, and so the benchmark.

const net = require("node:net");

const { hostname, port } = new URL(process.env.PROVIDER_URL);
const { connect } = net.Socket.prototype;
const { listen } = net.Server.prototype;

net.Socket.prototype.connect = function (...given) {
  const [to] = given.flat();
  if (to.host !== hostname || String(to.port) !== port) {
    console.error(`Portkey reached for ${to.host}:${to.port}, which is not the stand-in`);
    process.exit(1);
  }
  return connect.apply(this, given);
};

net.Server.prototype.listen = function (own, ...rest) {
  return listen.call(this, own, hostname, rest.findLast((each) => typeof each === "function"));
};
