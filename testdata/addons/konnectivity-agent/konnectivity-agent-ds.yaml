args: [
__EXTRA_PARAMS__
  "--host=__APISERVER_IP__"
  ]
spec:
      volumes:
__EXTRA_VOLS__
        - name: token
