from streamsig.errors import *
from streamsig.transcoder import *
from streamsig.whole import translate_response
