{"tape":"otel-claude-agent","version":1}
{"block":"hello","value":{"type":"text","text":"Hello"}}
{"block":"system","value":{"type":"text","text":2},"lines":"text"}
"Be kind."
"Be brief."
{"block":"hi","value":{"type":"text","text":"Hi"}}
{"message":"m1","after":null,"value":{"role":"user","content":["hi"]}}
{"call":1,"started_ms":0,"answered_ms":400,"ended_ms":900,"account":"1","retries":[529],"usage":{"input_tokens":10,"output_tokens":2},"answer":{"id":"msg_1","model":"claude-sonnet-4-6","content":["hello"],"stop_reason":"end_turn"},"request":{"model":"claude-sonnet-4-6","max_tokens":9,"system":["system"],"messages":"m1","markers":[{"at":["system",0],"value":{"type":"ephemeral"}}]}}
{"block":"farewell","value":{"type":"text","text":"Farewell"}}
{"message":"m2","after":"m1","value":{"role":"assistant","content":["hello"]}}
{"block":"bye","value":{"type":"text","text":"Bye"}}
{"message":"m3","after":"m2","value":{"role":"user","content":["bye"]}}
{"call":2,"started_ms":60000,"answered_ms":60400,"ended_ms":60900,"account":"1","usage":{"input_tokens":20,"output_tokens":3},"answer":{"id":"msg_2","model":"claude-sonnet-4-6","content":["farewell"],"stop_reason":"end_turn"},"request":{"model":"claude-sonnet-4-6","max_tokens":9,"system":["system"],"messages":"m3","markers":[{"at":["system",0],"value":{"type":"ephemeral"}}]}}
{"calls":2}
