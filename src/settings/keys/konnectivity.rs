keys! { "Konnectivity":
    /// Writes the API server's egress configuration and the konnectivity server's login.
    PREPARE_KONNECTIVITY_SERVICE: bool, releases("1.19 and later");
    /// Sends the API server's calls into the cluster through the konnectivity server.
    EGRESS_VIA_KONNECTIVITY: bool, releases("1.19 and later");
    /// Runs the konnectivity server and its agents.
    RUN_KONNECTIVITY_PODS: bool, releases("1.19 and later");
    /// The server's user id. It counts only with the next two.
    KONNECTIVITY_SERVER_RUNASUSER: Option<u32>, releases("1.22 and later");
    /// The server's group id.
    KONNECTIVITY_SERVER_RUNASGROUP: Option<u32>, releases("1.22 and later");
    /// The group with which the API server may use the server's socket.
    KONNECTIVITY_SERVER_SOCKET_WRITER_GROUP: Option<u32>, releases("1.19 and later");
}
